"""Users' own jobs: a script, a function in one, or an entry of facejob.toml."""

import ast
import json
import math
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from facejob.base.errors import FacejobError
from facejob.base.text import nearest
from facejob.images.dependencies import find_dependencies, from_lines
from facejob.images.selection import Selection, select_code
from facejob.runner.plan.jobs.job import Job, LocalInputs, Variant
from facejob.runner.plan.jobs.project import ProjectJob
from facejob.runner.plan.request import RunRequest

_CALLER = ".facejob/call_function.py"
_PLACEHOLDER = re.compile(r"(?<!\$)\{([\w.-]+)\}")


def script_job(request: RunRequest) -> Job:
    """The project is the current folder if the script is in it, so that relative paths mean the same."""
    file, separator, function = request.job.partition("::")
    script = Path(file).expanduser()
    script = script.parent.resolve() / script.name
    root = Path.cwd() if script.is_relative_to(Path.cwd()) else script.parent
    declared = ProjectJob(script=f"{script.relative_to(root)}{separator}{function}")
    return project_job(script.name + separator + function, declared, root, request)


def project_job(name: str, declared: ProjectJob, root: Path, request: RunRequest) -> Job:
    if request.preset:
        raise FacejobError("only built-in jobs have presets. Use -p KEY=VALUE.")
    file, separator, function = (declared.script or "").partition("::")
    script = root / file if file else None
    if script and not script.is_file():
        raise FacejobError(f"there is no file {script}.")
    signature = _signature(script, function) if script and separator else None
    if declared.requirements is None:
        environment, origin = find_dependencies(root, script)
    else:
        lines = [f"-r {line}" if line.endswith(".txt") else line for line in declared.requirements]
        environment, origin = from_lines(lines, root, f"jobs.{name}.requirements"), "facejob.toml"

    def select(leave_out: Sequence[Path]) -> Selection:
        selection = select_code(root, leave_out)
        names = {shipped.name for shipped in selection.files}
        for needed in filter(None, (file, declared.dockerfile)):
            if str(Path(needed)) not in names:
                raise FacejobError(f"{root / needed} is missing, ignored, or a link out of the project.")
        if function:
            caller = Path(__file__).with_name("call_function.py")
            selection.add(_CALLER, str(caller), caller.stat())
        return selection

    def variant(typed: Mapping[str, Any], _: LocalInputs) -> Variant:
        as_text = {key for key, value in declared.params.items() if isinstance(value, str)}
        as_text |= signature.text_parameters if signature else set()
        read = {key: value if key in as_text else read_value(value) for key, value in typed.items()}
        params = json.loads(json.dumps({**declared.params, **read}, default=str))
        if signature:
            signature.check(params)
        texts = {key: v if isinstance(v, str) else json.dumps(v) for key, v in {**params, **typed}.items()}
        words = [*(declared.command if isinstance(declared.command, list) else ()), *request.args]
        filled = [_PLACEHOLDER.sub(lambda found: texts.get(found[1], found[0]), word) for word in words]
        if isinstance(declared.command, str):
            takes_more = bool(filled or request.resume_args or declared.resume_args)
            return Variant(_shell_command(declared.command, texts, filled, takes_more=takes_more), params)
        start = [_CALLER, file, function] if function else [f"./{file}" if file.startswith("-") else file]
        return Variant(["python", *start, *filled] if file else filled, params)

    own = {"apt": tuple(declared.apt), "base_image": declared.base_image, "dockerfile": declared.dockerfile}
    installable = any((root / marker).is_file() for marker in ("pyproject.toml", "setup.py"))
    return Job(
        name=name,
        root=root,
        select=select,
        environment=environment.model_copy(update=own),
        dependencies_from=origin,
        variant=variant,
        declared=declared,
        # What `pip install -e .` would have made importable.
        python_path=(["src"] if (root / "src").is_dir() else ["."]) if installable else [],
    )


def read_value(value: Any) -> Any:
    """JSON if it is, with Python's spelling of true, false and null; otherwise the text."""

    def finite(text: str) -> float:
        if not math.isfinite(number := float(text)):
            raise ValueError(text)
        return number

    if isinstance(value, str):
        spelled = {"True": "true", "False": "false", "None": "null"}.get(value, re.sub(r"^\.(?=\d)", "0.", value))
        with suppress(ValueError, RecursionError):
            return json.loads(spelled, parse_constant=finite, parse_float=finite)
    return value


def _shell_command(line: str, texts: Mapping[str, str], arguments: Sequence[str], *, takes_more: bool) -> list[str]:
    """Values reach the shell as variables, so they stay text. A plain command gets no shell at all."""
    try:
        words = shlex.split(line)
    except ValueError as error:
        raise FacejobError(f"can't read the command {line!r}: {error}.") from None
    if not re.search(r"[|&;<>$`*?~\n]|^\s*\w+=", line):
        return [
            *(_PLACEHOLDER.sub(lambda found: texts.get(found[1], found[0]), word) for word in words),
            *arguments,
        ]
    used = [name for name in dict.fromkeys(_PLACEHOLDER.findall(line)) if name in texts]

    def variable(quote: str) -> Callable[[re.Match[str]], str]:
        return lambda found: f'{quote}"${{FACEJOB_P{used.index(found[1])}}}"{quote}' if found[1] in used else found[0]

    pieces = re.findall(r"""'[^']*'|"(?:\\.|[^"\\])*"|(?:\\.|[^'"\\])+""", line, re.DOTALL)
    script = "".join(_PLACEHOLDER.sub(variable(p[0] if p[0] in "'\"" else ""), p) for p in pieces).rstrip()
    values = (f"FACEJOB_P{number}={texts[name]}" for number, name in enumerate(used))
    # The trap makes the shell wait for the job to save after a SIGTERM.
    return [
        "env",
        *values,
        "sh",
        "-c",
        f"trap : TERM; {_taking_arguments(script) if takes_more else script}",
        "sh",
        *arguments,
    ]


def _taking_arguments(script: str) -> str:
    """They go to the last command, and not to a `| tee` after it, unless the line says where with "$@"."""
    if "$@" in script:
        return script
    tokens = list(re.finditer(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.|\$\([^)]*\)|\|\||\|&?|&&|;|\n""", script, re.DOTALL))
    end = len(script)
    for token in reversed(tokens):
        if token[0] in ("&&", "||", ";", "\n"):
            break
        if token[0] in ("|", "|&"):
            if re.match(r"\s*\S*(python|torchrun|accelerate)", script[token.end() :]):
                break
            end = token.start()
    return f'{script[:end].rstrip()} "$@" {script[end:]}'.rstrip()


class _Signature:
    def __init__(self, where: str, arguments: ast.arguments) -> None:
        self._where, self._takes_any = where, arguments.kwarg is not None
        padded = [None] * (len(arguments.args) - len(arguments.defaults)) + arguments.defaults
        pairs = list(zip([*arguments.args, *arguments.kwonlyargs], [*padded, *arguments.kw_defaults], strict=False))
        self._required = {argument.arg: default is None for argument, default in pairs}
        self.text_parameters = {
            argument.arg
            for argument, default in pairs
            if getattr(argument.annotation, "id", None) == "str"
            or (isinstance(default, ast.Constant) and isinstance(default.value, str))
        }

    def check(self, params: Mapping[str, Any]) -> None:
        for name in params:
            if name not in self._required and not self._takes_any:
                raise FacejobError(f"{self._where} has no parameter {name}. {nearest(name, self._required)}")
        for name, required in self._required.items():
            if required and name not in params:
                raise FacejobError(f"{self._where} needs a value for {name}. Add -p {name}=VALUE.")


def _signature(script: Path, function: str) -> _Signature | None:
    """None where only running the script could tell: the job's Python may be newer than ours."""
    try:
        body = ast.parse(script.read_bytes()).body
    except (SyntaxError, ValueError):
        return None
    defined = {node.name: node for node in body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}
    if node := defined.get(function):
        return None if node.decorator_list else _Signature(f"{script.name}::{function}", node.args)
    if not function or not re.search(rf"\b{re.escape(function)}\b|import \*", "\n".join(map(ast.unparse, body))):
        raise FacejobError(f"{script.name} has no function {function}. {nearest(function, defined)}")
    return None
