"""From a command as the user wrote it to the words that start it. Parameters stay text, and crashes count."""

import json
import posixpath
import re
import shlex
from collections.abc import Callable, Mapping, Sequence

from facejob.base.errors import FacejobError
from facejob.images.selection import OUR_FOLDER

STRICT = f"{OUR_FOLDER}/strict.sh"
_PLACEHOLDER = re.compile(r"(?<!\$)\{([\w.-]+)\}")
_NEEDS_A_SHELL = re.compile(r"[|&;<>$`*?~\n#()]|^\s*\w+=")
_COMMENT_OR_QUOTED = r"""(?<!\S)#[^\n]*|'[^']*'""" + r'|"(?:\\.|[^"\\])*"'
_PIECE = re.compile(_COMMENT_OR_QUOTED + r"|\\.|\{[\w.-]+\}|\$\{|.", re.DOTALL)
_SHELLS = ("sh", "bash", "dash", "zsh")
_BEFORE_A_SCRIPT = re.compile(rf"(?:^|[\s/;&|(])(?:{'|'.join(_SHELLS)})\s+(?:[-\w]+\s+)*?-\w*c\w*\s+$")


def placeholders(*texts: str) -> set[str]:
    return {name for text in texts for name in _PLACEHOLDER.findall(text)}


def check_typing(line: str, where: str) -> None:
    """What a paste or a Windows path leaves in a shell line, and the shell would take for something else."""
    bare = re.sub(_COMMENT_OR_QUOTED, "", line.partition("<<")[0], flags=re.DOTALL)
    if "\u00a0" in bare:
        raise FacejobError(f"{where} has a no-break space. Use a plain one.")
    if re.search(r"(^|[\s=])[\u201c\u2018]", bare):
        raise FacejobError(f"{where} has curly quotes. Use straight ones.")
    if path := next((word for word in bare.split() if re.search(r"[\w.]\\\w", word)), None):
        raise FacejobError(f"{where} has {path}, which would lose its backslash. Use forward slashes, or quote it.")


def as_texts(params: Mapping[str, object]) -> dict[str, str]:
    return {key: value if isinstance(value, str) else json.dumps(value) for key, value in params.items()}


def filled(words: Sequence[str], texts: Mapping[str, str]) -> list[str]:
    return [_PLACEHOLDER.sub(lambda found: texts.get(found[1], found[0]), word) for word in words]


def command_words(
    command: str | Sequence[str], arguments: Sequence[str], texts: Mapping[str, str], *, takes_more: bool
) -> list[str]:
    """Values reach a shell as variables. A plain command gets no shell at all. It ends with `arguments`."""
    words = list(_split(command) if isinstance(command, str) else command)
    if not words:
        raise FacejobError("the command is empty.")
    variables: dict[str, str] = {}
    words += arguments
    at = _script_position(words)
    if at is None:
        words = filled(words, texts)
    else:
        script = _with_variables(words[at].replace("\r\n", "\n").rstrip(), texts, variables, lambda text: text)
        rest = words[at + 1 :]
        if takes_more and len(rest) == len(arguments):
            script, rest = _taking_arguments(script), ["bash", *rest]
        words = [*filled(words[:at], texts), script, *filled(rest, texts)]
    start = [f"{variable}={texts[name]}" for name, variable in variables.items()]
    if posixpath.basename(words[0]) in ("sh", "bash", "dash"):
        start, words[0] = [*start, f"BASH_ENV={STRICT}"], "bash"
    return ["env", *start, *words] if start else words


def _split(line: str) -> list[str]:
    line = re.sub(r"\\\n", "", line.replace("\r\n", "\n")).strip() if "#" not in line else line.strip()
    if _NEEDS_A_SHELL.search(line):
        if "<<" not in line and {"'", '"'} & set(_PIECE.findall(line)):
            raise FacejobError(f"can't read the command {line!r}: no closing quotation.")
        return ["bash", "-c", line]
    try:
        return shlex.split(line)
    except ValueError as error:
        raise FacejobError(f"can't read the command {line!r}: {error}.") from None


def _script_position(words: Sequence[str]) -> int | None:
    """Of the text after `bash -c`."""
    for number, word in enumerate(words[:-1]):
        is_flag = re.fullmatch(r"-[a-z]*c[a-z]*", word)
        if is_flag and _BEFORE_A_SCRIPT.search(" ".join([*words[: number + 1], ""])):
            return number + 1
    return None


def _with_variables(
    script: str, texts: Mapping[str, str], variables: dict[str, str], escape: Callable[[str], str]
) -> str:
    """Each placeholder becomes a quoted variable, and is added to `variables`. `escape` hides it from outer shells."""

    def replaced(piece: str, quote: str) -> str:
        def variable(found: re.Match[str]) -> str:
            if found[1] not in texts:
                return found[0]
            name = variables.setdefault(found[1], f"FACEJOB_P{len(variables)}")
            return escape(f'{quote}"${{{name}}}"{quote}')

        return _PLACEHOLDER.sub(variable, piece)

    done = ""
    for piece in _PIECE.findall(script):
        quote = piece[0] if piece[0] in "'\"" and len(piece) > 1 else ""
        if quote and _BEFORE_A_SCRIPT.search(done[-200:]):
            done += quote + _within(piece[1:-1], quote, texts, variables) + quote
        else:
            done += piece if piece[0] == "#" else replaced(piece, quote)
    return done


def _within(text: str, quote: str, texts: Mapping[str, str], variables: dict[str, str]) -> str:
    """The script of an inner shell, as it stands between the outer one's quotes."""
    if quote == "'":
        return _with_variables(text, texts, variables, lambda word: word).replace("'", "'\\''")
    marked = _with_variables(text.replace('\\"', '"'), texts, variables, lambda word: word.replace("$", "\\$"))
    return marked.replace('"', '\\"')


def _taking_arguments(script: str) -> str:
    """They go to the last command, and not to a `| tee` after it, unless the line says where with "$@"."""
    if "$@" in script:
        return script
    pattern = _COMMENT_OR_QUOTED + r"|\\.|\$\([^)]*\)|\|\||\|&?|&&|;|\n"
    end = len(script)
    for token in reversed(list(re.finditer(pattern, script, re.DOTALL))):
        if token[0] in ("&&", "||", ";", "\n") and script[token.end() : end].strip():
            break
        if token[0] in ("|", "|&") and re.match(r"\s*\S*(python|torchrun|accelerate)", script[token.end() :]):
            break
        if token[0][0] in "|#;\n":
            end = token.start()
    return f'{script[:end].rstrip()} "$@" {script[end:]}'.rstrip()
