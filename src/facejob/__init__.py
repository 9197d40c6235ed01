"""Run a training job on any GPU host and get verified weights back."""

# This file is shipped with every built-in job and agent, so it imports nothing until it is asked to.
from typing import TYPE_CHECKING, Any

__all__ = ["FacejobError", "Receipt", "fetch", "receipt", "run", "wait"]

if TYPE_CHECKING:
    from facejob.base.errors import FacejobError
    from facejob.records.receipt import Receipt
    from facejob.runner.api import fetch, receipt, run, wait
else:  # A type checker that saw this would accept any name.

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'facejob' has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module("facejob.runner.api"), name)
