"""What makes the command and the agent start sooner. It is not for the Python API, whose process is not ours."""

import sys
from types import ModuleType


def skip_pydantic_plugins() -> None:
    """Looking for them opens every installed package, and one that logs would be shown the secrets of a launch.

    The variable that turns them off would reach the job too, and would not spare the import of `importlib.metadata`.
    """
    loader = ModuleType("pydantic.plugin._loader")
    vars(loader).update(get_plugins=tuple)
    sys.modules.setdefault(loader.__name__, loader)
