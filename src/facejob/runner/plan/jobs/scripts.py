"""Users' own jobs: a script, a function, a notebook, a command, or an entry of facejob.toml."""

import json
import os
import posixpath
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from facejob.base.errors import FacejobError
from facejob.base.settings import home_folder
from facejob.images.contents import look_into
from facejob.images.dependencies.find import find_dependencies
from facejob.images.dependencies.requirements import read
from facejob.images.git_files import archival_file
from facejob.images.recipe import Variables
from facejob.images.selection import OUR_FOLDER, Selection, select_code
from facejob.runner.plan.jobs.commands import STRICT, as_texts, check_typing, command_words, filled, placeholders
from facejob.runner.plan.jobs.job import Job, LocalInputs, Variant
from facejob.runner.plan.jobs.parameters import notebook_parameters, read_value, signature_of
from facejob.runner.plan.jobs.places import project_of, top_of
from facejob.runner.plan.jobs.project import ProjectJob
from facejob.runner.plan.request import RunRequest

SCRIPT_ENDINGS = (".py", ".sh", ".bash", ".ipynb")
_CALLER, _NOTEBOOK_RUNNER = f"{OUR_FOLDER}/call_function.py", f"{OUR_FOLDER}/run_notebook.py"
_NOTEBOOK_PACKAGES = ("nbclient", "ipykernel")


def script_job(request: RunRequest) -> Job:
    """It starts in the current folder if that is in its project, so that relative paths mean the same."""
    file, separator, function = request.job.partition("::")
    script, here = Path(file).expanduser(), Path.cwd()
    script = script.parent.resolve() / script.name
    project = project_of(here if script.is_relative_to(here) else script.parent, script)
    start = here if here.is_relative_to(project) else project
    declared = ProjectJob(script=f"{Path(os.path.relpath(script, start)).as_posix()}{separator}{function}")
    return project_job(script.name + separator + function, declared, start, request, project)


def command_job(request: RunRequest) -> Job:
    line = request.command or ""
    if not line.strip():
        raise FacejobError("--command is empty.")
    check_typing(line, "--command")
    named = re.search(r"\s-m\s+([\w.]+)|([\w.-]+\.(?:py|sh))\b", line)
    name = named[1] or named[2] if named else posixpath.basename(line.split()[0])
    return project_job(name, ProjectJob(command=line), Path.cwd(), request, project_of(Path.cwd(), None))


def project_job(name: str, declared: ProjectJob, start: Path, request: RunRequest, project: Path | None = None) -> Job:
    if request.preset:
        raise FacejobError("only built-in jobs have presets. Use -p KEY=VALUE.")
    own = _OwnJob(declared, request, start, project or start)
    changes = {"apt": tuple(declared.apt), "base_image": declared.base_image, "dockerfile": declared.dockerfile}
    changes["dockerfile"] = declared.dockerfile and own.name_of(start / declared.dockerfile)
    changes["helpers"] = _NOTEBOOK_PACKAGES if own.file.endswith(".ipynb") else ()
    return Job(
        name=name,
        root=start,
        workdir=own.workdir,
        select=own.select,
        environment=own.dependencies.under(own.top).model_copy(update=changes),
        dependencies_from=own.dependencies.origin,
        variant=own.variant,
        declared=declared,
        python_path=own.python_path(),
    )


class _OwnJob:
    def __init__(self, declared: ProjectJob, request: RunRequest, start: Path, project: Path) -> None:
        self._declared, self._request, self._start, self._project = declared, request, start, project
        self.file, separator, self._function = (declared.script or "").partition("::")
        self._script = script = Path(os.path.normpath(start / self.file)) if self.file else None
        if script and not script.is_file():
            raise FacejobError(f"there is no file {script}.")
        if script and separator and script.suffix != ".py":
            raise FacejobError(f"{script.name} is no Python file, so it has no function {self._function}.")
        self._signature = signature_of(script, self._function) if script and separator else None
        self._notebook = notebook_parameters(script) if script and script.suffix == ".ipynb" else {}
        folders = [f for f in (script.parents if script else (start, *start.parents)) if f.is_relative_to(project)]
        self.dependencies = find_dependencies(
            folders or [project],
            script,
            declared.requirements,
            extras=[name for typed in (*declared.extras, *request.extras) for name in typed.split(",")],
            groups=[name for typed in (*declared.groups, *request.groups) for name in typed.split(",")],
        )
        self.top = top_of(project, [*self.dependencies.reaches, *([script.parent] if script else ())])
        self.workdir = self.name_of(start).removesuffix(".")
        self._starters: set[str] = set()
        self._unread: list[str] = []

    def name_of(self, path: Path) -> str:
        return Path(os.path.relpath(path, self.top)).as_posix()

    def python_path(self) -> list[str]:
        """What `pip install -e .` would make importable, even where the project can't be built."""
        project, source = self._project, self._project / "src"
        if not any((project / marker).is_file() for marker in ("pyproject.toml", "setup.py")):
            return []
        return [self.name_of(source if source.is_dir() and not (source / "__init__.py").exists() else project)]

    def variant(self, typed: Mapping[str, Any], _: LocalInputs) -> Variant:
        declared, request = self._declared, self._request
        as_text = {key for key, value in declared.params.items() if isinstance(value, str)}
        as_text |= self._signature.text_parameters if self._signature else set()
        as_text |= {name for name, is_text in self._notebook.items() if is_text}
        values = {key: value if key in as_text else read_value(value) for key, value in typed.items()}
        params = json.loads(json.dumps({**declared.params, **values}, default=str))
        if self._signature:
            self._signature.check(params)
        command, texts = declared.command or self._starting_words(), as_texts({**params, **typed})
        is_read = placeholders(*([command] if isinstance(command, str) else command), *request.args)
        is_read |= {*declared.params, *self._notebook, *(typed if self._function else ())}
        self._unread += [key for key in typed if key not in is_read]
        if command[0] == "python" and self.file:
            words = [*command, *filled(request.args, texts)]
        else:
            takes_more = bool(request.args or request.resume_args or declared.resume_args)
            words = command_words(self._with_shell(command), request.args, texts, takes_more=takes_more)
        if f"BASH_ENV={STRICT}" in words:
            self._starters.add(STRICT)
        return Variant(words, params)

    def _starting_words(self) -> list[str]:
        file = f"./{self.file}" if self.file.startswith("-") else self.file
        if self._function:
            self._starters.add(_CALLER)
            return ["python", _CALLER, file, self._function]
        if file.endswith(".ipynb"):
            if self._request.args:
                raise FacejobError("a notebook takes no arguments. Tag a cell `parameters`, and use -p KEY=VALUE.")
            self._starters.add(_NOTEBOOK_RUNNER)
            return ["python", _NOTEBOOK_RUNNER, file]
        return [*self._interpreter(file), file] if file.endswith((".sh", ".bash")) else ["python", file]

    def _interpreter(self, file: str) -> list[str]:
        named = re.match(r"#!\s*(?:\S*/env\s+(?:-S\s+)?)?([^\r\n]+)", read(self._start / file))
        return named[1].split() if named else ["bash"]

    def _with_shell(self, command: str | list[str]) -> str | list[str]:
        """`./train.sh` is run as `facejob run train.sh` would."""
        first = command.split()[0] if isinstance(command, str) and command.strip() else command[0]
        if not (first.endswith((".sh", ".bash")) and (self._start / first).is_file()):
            return command
        shell = self._interpreter(first)
        return " ".join([*shell, command.lstrip()]) if isinstance(command, str) else [*shell, *command]

    def select(self, leave_out: Sequence[Path]) -> Selection:
        """It comes after the variants, and checks what only the code can tell about them."""
        declared, request, dependencies = self._declared, self._request, self.dependencies
        secrets = [*declared.secrets, *request.secrets]
        for name in dependencies.environment.url_variables:
            if name not in (*secrets, *declared.env, *request.env):
                raise FacejobError(f"{dependencies.origin} has ${{{name}}} in a URL. Add --secret {name}.")
        named = self._named_files()
        follows = next((v for v in (request.dockerignore, declared.dockerignore) if v is not None), None)
        dockerfile = [self._start / declared.dockerfile] if declared.dockerfile else []
        also = [*dependencies.files, *named, *filter(Path.is_file, dockerfile)]
        follows = True if follows is None and dockerfile else follows
        selection = select_code(self.top, leave_out, also=also, dockerignore=follows)
        needed = {self.name_of(path) for path in (*dockerfile, *filter(None, [self._script]))}
        for name in needed - {file.name for file in selection.files}:
            if not (self.top / name).exists() or (self.top / name).parent.resolve() == (self.top / name).parent:
                raise FacejobError(f"{self.top / name} is missing, ignored, or a link out of the project.")
        needed |= set(map(self.name_of, dependencies.files))
        allowed = {self.name_of(self._start / glob) for glob in (*declared.ship, *request.ship)}
        values = Variables.of({}, secrets).secret.values()
        look_into(selection, home_folder() / "cache", self.top, values, needed=needed, allowed=allowed)
        if self._unread and not selection.reads_params:
            raise FacejobError(self._nothing_reads(self._unread[0]))
        self._add_our_files(selection)
        return selection

    def _named_files(self) -> list[Path]:
        files = []
        for glob in (*self._declared.ship, *self._request.ship):
            matches = list(self._start.glob(glob)) if glob.strip("./") and not os.path.isabs(glob) else []
            found = [Path(os.path.normpath(path)) for match in matches for path in (match, *match.rglob("*"))]
            if not (found := [path for path in found if path.is_file() and path.is_relative_to(self.top)]):
                raise FacejobError(f"--ship {glob} matches no file in the project.")
            files += found
        return files

    def _nothing_reads(self, key: str) -> str:
        if self.file.endswith(".ipynb"):
            way = f"Give {key} a default in a cell that is tagged `parameters`."
        elif self.file:
            way = f"Pass it on: end the command with -- --{key} '{{{key}}}', or for Hydra -- {key}='{{{key}}}'."
        else:
            way = f"Write {{{key}}} where the command takes it, as in --{key} {{{key}}}."
        return f"nothing reads the parameter {key}, so it would change nothing. {way}"

    def _add_our_files(self, selection: Selection) -> None:
        for name in sorted(self._starters):
            source = Path(__file__).with_name("starters") / posixpath.basename(name)
            selection.add(posixpath.join(self.workdir, name), str(source), source.stat())
        selection.empty_folders += filter(None, [self.workdir])
        # The folder that an output goes into may be there, and ignored because it is full of earlier ones.
        for output in (*self._declared.outputs, *self._request.outputs):
            folder = self._start / posixpath.dirname(re.split(r"[*?[]", output)[0])
            if folder.is_dir() and self._start in folder.resolve().parents:
                selection.empty_folders.append(self.name_of(folder.resolve()))
        builds = (self.dependencies.folder / name for name in ("pyproject.toml", "setup.py"))
        if (
            self.dependencies.environment.files_digest is not None
            and any(path.is_file() and re.search(r"setuptools.scm|hatch.vcs", read(path)) for path in builds)
            and (content := archival_file(self.top))
        ):
            selection.drop([name := self.name_of(self.dependencies.folder / ".git_archival.txt")])
            selection.add_made(name, content)
