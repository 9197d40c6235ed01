"""Telling credentials from code, by a file's name and by its content."""

import re
from enum import Enum

from facejob.images.installer import decode

_SOURCE = (".py", ".pyi", ".pyx", ".ipynb", ".sh", ".c", ".cc", ".cpp", ".cu", ".h", ".rs", ".js", ".ts", ".md", ".rst")
_ALWAYS = re.compile(
    r"\.env(\.(?!example|sample|template|dist).*)?|\.envrc|[._]netrc|\.pypirc|\.git-credentials|\.pgpass|\.s3cfg|\.boto"
    r"|rclone\.conf|kaggle\.json|credentials\.json|stored_tokens|id_(rsa|dsa|ecdsa|ed25519).*|.*\.(p12|pfx|jks|ppk)"
)
_SETTINGS = re.compile(r"(?i)\.env.*|.*\.env(\..*)?|env[._-]\w+|\.(npm|yarn|conda|comet|wandb).*|pip\.(conf|ini)")
_SUSPECT = re.compile(r"(?i)(^|[._-])(tokens?|secrets?|cred(ential)?s?|(api|access)?keys?|passw(or)?ds?|auth)([._-]|$)")
_ASSIGNED = r"""["']?[ \t]*[=:][ \t]*["']?(?!\$|<|\[|your|none|null|true|false|changeme|\w*xxxx)"""
_WORD = r"(?:[A-Za-z]+\d{0,4}[a-z]?|\d{1,4})"
_RANDOM = rf"(?!{_WORD}(?:[_-]{_WORD})+(?![\w+-]))" + r"(?=[\w+-]*\d)(?=[\w+-]*[A-Za-z])[\w+-]{%d,}"
"""Letters and digits, but no name such as `camera_image_0`."""
_PASSWORD = re.compile(
    rf"""(?i)((api|access|secret|private).?key|secret|(?<![a-z])pass(w(or)?d)?|auth(token)?|dsn){_ASSIGNED}[^\s"',]{{6}}"""
    rf"|(key|token){_ASSIGNED}{_RANDOM % 12}|://[^/\s:@$]*:[^/\s@$]+@"
)
_SECRET_SETTING = re.compile(rf"(?im)token{_ASSIGNED}\S{{6}}|{_ASSIGNED}{_RANDOM % 32}=*['\"]?\s*$")
_ONE_WORD = re.compile(r"\s*(?=\S*\d)[\w+/.:~-]{12,}=*\s*")
_KEY_FILE = re.compile(
    rb"-----BEGIN [A-Z ]*PRIVATE KEY(?: BLOCK)?-----(?:\s|\\[rn])+([\w+/=: ,-]{16,})"
    rb'|"(?:refresh_token|client_secret|secretAccessKey)"\s*:\s*"([^"$<\s]{20,})"|client-key-data: *(\S{40,})'
    rb'|"auths"\s*:\s*\{[^}]*"auth"\s*:\s*"([^"]{12,})"'
)
_TOKEN = re.compile(
    rb"(?<![\w/+-])((?:hf|api_org|gh[pousr]|npm|rpa)_[A-Za-z0-9]{30,}|github_pat_\w{40,}|glpat-[\w-]{20,}"
    rb"|sk-(?:proj-|ant-)[\w-]{40,}|sk-[A-Za-z0-9]{32,}|xox[bap]-[\w-]{30,}|pypi-AgE[\w-]{40,}|wandb_v1_\w{40,})"
    rb"""|(?i:secret_access_key)["'\]]*\s*[=:]\s*["']?([A-Za-z0-9+/]{40})\b"""
    rb"""|(?i:wandb)[^\n]{0,30}?\b([0-9a-f]{40})\b(?<![/@][0-9a-f]{40})"""
)
_HINTS = re.compile(
    rb'PRIVATE KEY|_token"|ecret|SECRET|-key-data|"auths"|'
    rb"hf_|api_org|gh[pousr]_|npm_|rpa_|_pat_|glpat-|sk-|xox|pypi-|wandb|WANDB"
)


class Verdict(Enum):
    IS_ONE = "the file is a credential"
    HOLDS_ONE = "it holds one among other things"


def judge(name: str, data: bytes, secrets: list[bytes]) -> tuple[Verdict, int] | None:
    """`name` is without its folder. Also returns the line. `secrets` are the forms of those that the job declares."""
    if data[:2] in (b"\xff\xfe", b"\xfe\xff"):
        data = decode(data).encode()
    is_source = name.endswith(_SOURCE)
    if not is_source and _is_named_so(name, data):
        return Verdict.IS_ONE, 1
    starts = [data.index(secret) for secret in secrets if secret in data]
    if _HINTS.search(data):
        for pattern in _KEY_FILE, _TOKEN:
            # Placeholders repeat a letter, or say that they are examples.
            real = [f for f in pattern.finditer(data) if len(set(f[f.lastindex or 0])) > 9 and b"EXAMPLE" not in f[0]]
            if real and pattern is _KEY_FILE and not is_source:
                return Verdict.IS_ONE, 1
            starts += [found.start() for found in real]
    if not starts:
        return None
    is_one = not is_source and bool(_SUSPECT.search(name))
    return Verdict.IS_ONE if is_one else Verdict.HOLDS_ONE, data.count(b"\n", 0, min(starts)) + 1


def _is_named_so(name: str, data: bytes) -> bool:
    if _ALWAYS.fullmatch(name):
        return True
    if name.endswith((".pem", ".key")):
        is_public = re.search(rb"BEGIN (CERTIFICATE|PUBLIC KEY)", data) or len(data) > 16384
        return not is_public or b"PRIVATE KEY" in data
    is_settings = _SETTINGS.fullmatch(name)
    if not (is_settings or _SUSPECT.search(name)) or len(data) > 16384:
        return False
    text = re.sub(r"(?m)^\s*#.*", "", decode(data))
    return bool(_PASSWORD.search(text) or _ONE_WORD.fullmatch(text) or (is_settings and _SECRET_SETTING.search(text)))
