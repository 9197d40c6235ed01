"""Reading `--input NAME=SOURCE`."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from facejob.base.errors import FacejobError
from facejob.base.text import readable_name
from facejob.records.spec import Input
from facejob.store.unpack import archive_stem

_SIGNED = re.compile(r"[?&][^=&]*(sig|token|key|credential|auth)[^=&]*=", re.IGNORECASE)


def parse_input(name: str, source: str, base: Path) -> Input:
    """What can be told without the network."""
    if not re.fullmatch(r"[A-Za-z][\w-]*", name, re.ASCII):
        raise FacejobError(f"an input can't be called {name!r}. Use letters, digits, - and _: --input data=DIR.")
    if source.startswith(("run:", "sweep:")):
        return Input(name=name, kind="stored", source=source, member=source.partition("/")[2].strip("/"))
    if source.startswith("s3://"):
        return Input(name=name, kind="s3", source=source)
    if source.startswith("hf://"):
        from facejob.inputs.remote import HubSource

        return Input(name=name, kind="hf", source=source, member=HubSource.parse(source).path)
    if source.startswith(("https://", "http://")):
        url, _, fragment = source.partition("#")
        if "@" in urlsplit(url).netloc:
            raise FacejobError(f"the URL of the input {name} holds a password. Use a signed URL instead.")
        if not (digest := re.fullmatch("sha256[=:]([0-9a-f]{64})", fragment.lower())):
            raise FacejobError(f"the input {name} needs its SHA-256. End its URL with #sha256=HEX.")
        file = re.sub(r"[^\w.-]", "_", unquote(urlsplit(url).path).rpartition("/")[2]).lstrip(".") or "download"
        shown = url.partition("?")[0] if _SIGNED.search(url) else url
        return Input(name=name, kind="https", source=shown, digest=digest[1], member=file)
    if "://" in source:
        raise FacejobError(f"the input {name} must be a path, s3://, hf://, https://, run:RUN or sweep:ID.")
    path = base / Path(source).expanduser()
    if not source or not path.exists():
        raise FacejobError(f"the input {name} is {path if source else 'empty'}, which doesn't exist.")
    # The name of a linked file may be all that says what it is.
    path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
    if readable_name(str(path)) != str(path):
        raise FacejobError(f"the path of the input {name} is not UTF-8. Rename it.")
    return Input(name=name, kind="local", source=str(path))


def readable_path(given: Input) -> Path | None:
    """The input as the job will see it, if it can be looked at here."""
    path = Path(given.source)
    return path if given.kind == "local" and not (archive_stem(path.name) and path.is_file()) else None
