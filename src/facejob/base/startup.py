"""What makes the command and the agent start sooner. It is not for the Python API, whose process is not ours."""

import sys
from importlib import import_module
from types import ModuleType


def skip_pydantic_plugins() -> None:
    """Looking for them opens every installed package, and one that logs would be shown the secrets of a launch.

    The variable that turns them off would reach the job too, and would not spare the import of `importlib.metadata`.
    """
    loader = ModuleType("pydantic.plugin._loader")
    vars(loader).update(get_plugins=tuple)
    sys.modules.setdefault(loader.__name__, loader)


def defer_import(name: str) -> None:
    """For a library that another imports and seldom uses. It is loaded when something in it is asked for."""

    def load(attribute: str) -> object:
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        if sys.modules.get(name) is stand_in:
            del sys.modules[name]
        return getattr(import_module(name), attribute)

    stand_in = ModuleType(name)
    vars(stand_in).update(__getattr__=load)
    sys.modules.setdefault(name, stand_in)
