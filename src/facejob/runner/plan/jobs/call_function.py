"""Shipped with a `train.py::function` job. It runs in the job's Python, so it uses no part of facejob."""

import importlib.util
import json
import os
import sys
from collections.abc import Mapping
from importlib.machinery import SourceFileLoader


def plain(value: object) -> object:
    """Tensors and NumPy values become numbers and lists."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


if __name__ == "__main__":
    script, function = sys.argv[1:3]
    metrics_path = os.path.abspath("metrics.json")
    sys.argv[:3] = [script]
    sys.path[0] = os.path.dirname(os.path.abspath(script))
    loader = SourceFileLoader(os.path.basename(script)[:-3], os.path.abspath(script))
    spec = importlib.util.spec_from_loader(loader.name, loader)
    assert spec
    module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    returned = getattr(module, function)(**json.loads(os.environ["FACEJOB_PARAMS"]))
    if hasattr(returned, "__await__"):
        import asyncio

        returned = asyncio.run(returned)
    if isinstance(returned, Mapping):
        text = json.dumps({str(key): value for key, value in returned.items()}, indent=2, default=plain)
        with open(metrics_path, "w", encoding="utf-8") as file:
            file.write(text + "\n")
