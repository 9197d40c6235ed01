"""The project's own packages. They are installed once, as editable, and each run imports them from its own code."""

from __future__ import annotations

import json
import os
import re
import shutil
from pathlib import Path
from urllib.parse import unquote, urlsplit

from . import BUILT_FILES, PROJECT_VARIABLE
from .order import Steps, rewrite
from .tools import uv_install

_LEFTOVERS = re.compile(r"(^|/)(build|target|__pycache__|\.eggs|[^/]*\.egg-info)/|(^|/)\.[^/]*$|\.(lock|txt|c|cpp)$")


def own_packages(steps: Steps, installed: dict[str, Path]) -> dict[str, tuple[Path, bool]]:
    """For each, its folder, and whether it is editable."""
    found = {}
    for name, metadata in installed.items():
        origin = metadata / "direct_url.json"
        source = json.loads(origin.read_bytes()) if origin.exists() else {}
        folder = Path(unquote(urlsplit(source.get("url", "")).path))
        if "dir_info" in source and steps.code in (folder, *folder.parents):
            found[name] = folder, bool(source["dir_info"].get("editable"))
    return found


def follow_the_code(steps: Steps, shipped: set[str]) -> None:
    own = own_packages(steps, steps.installed())
    if copied := [f"--editable={folder}" for folder, is_editable in own.values() if not is_editable]:
        uv_install(steps, "--no-deps", *copied)
    for name, metadata in steps.installed().items():
        if name in own:
            listed = (line.rsplit(",", 2)[0] for line in (metadata / "RECORD").read_text("utf-8").splitlines())
            for path in (metadata.parent / file for file in listed if file.endswith((".pth", ".py"))):
                rewrite(path, relocated(path.read_text("utf-8"), str(steps.code)))
                for compiled in path.parent.glob(f"__pycache__/{path.stem}.*"):
                    compiled.unlink()
    for parent, _, names in os.walk(steps.code):
        for name in (os.path.relpath(os.path.join(parent, name), steps.code) for name in names):
            if name not in shipped and not _LEFTOVERS.search(name):
                (steps.target / BUILT_FILES / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(steps.code / name, steps.target / BUILT_FILES / name)


def relocated(text: str, code: str) -> str:
    """A path file or import hook, with the variable in the place of the folder that it was built in."""
    root, start = f"__import__('os').environ.get({PROJECT_VARIABLE!r}, '/nonexistent')", re.escape(code)
    text = re.sub(rf"""(['"]){start}(.*?)\1""", lambda found: f"({root} + {found[1]}{found[2]}{found[1]})", text)
    return re.sub(rf"(?m)^{start}(.*)$", lambda found: f"import sys; sys.path.append({root} + {found[1]!r})", text)
