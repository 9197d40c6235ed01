"""Calls the function of a `train.py::function` job."""

import importlib.util
import json
import os
import re
import sys
from collections.abc import Mapping
from importlib.machinery import SourceFileLoader
from types import ModuleType


def plain(value: object) -> object:
    """Tensors and NumPy values become numbers and lists."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


def load(script: str) -> ModuleType:
    """As part of its package if it is in one, so that it can import relatively."""
    folder, name = os.path.dirname(os.path.abspath(script)), os.path.basename(script)[:-3]
    sys.path[0] = top = folder
    with open(script, "rb") as file:
        levels = max(map(len, re.findall(rb"(?m)^\s*from\s+(\.+)", file.read())), default=0)
    while (levels > 0 or os.path.exists(f"{top}/__init__.py")) and top != os.environ["FACEJOB_PROJECT"]:
        top, package = os.path.split(top)
        name, levels = f"{package}.{name}", levels - 1
    if top != folder and all(part.isidentifier() for part in name.split(".")):
        sys.path[:1] = [top, folder]
        return importlib.import_module(name)
    loader = SourceFileLoader(os.path.basename(script)[:-3], os.path.abspath(script))
    spec = importlib.util.spec_from_loader(loader.name, loader)
    assert spec
    module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


if __name__ == "__main__":
    script, function = sys.argv[1:3]
    metrics_path = os.path.abspath("metrics.json")
    sys.argv[:3] = [script]
    returned = getattr(load(script), function)(**json.loads(os.environ["FACEJOB_PARAMS"]))
    if hasattr(returned, "__await__"):
        import asyncio

        returned = asyncio.run(returned)
    if isinstance(returned, Mapping):
        text = json.dumps({str(key): value for key, value in returned.items()}, indent=2, default=plain)
        with open(metrics_path, "w", encoding="utf-8") as file:
            file.write(text + "\n")
