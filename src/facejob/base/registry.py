"""The back ends of one kind: facejob's own, and those that other packages add through entry points."""

from functools import cached_property
from typing import Generic, TypeVar

from facejob.base.errors import FacejobError

T = TypeVar("T")


class Registry(Generic[T]):
    """Reading the entry points is slow, so it waits until a name is not built in, or all are asked for."""

    def __init__(self, group: str, kind: type[T], built_in: dict[str, T]) -> None:
        self._group, self._kind, self.built_in = group, kind, built_in

    def find(self, name: str) -> T | None:
        return self.built_in.get(name) or self._added.get(name)

    def all(self) -> dict[str, T]:
        return self.built_in | self._added

    @cached_property
    def _added(self) -> dict[str, T]:
        from importlib.metadata import entry_points

        added = {}
        for entry in entry_points(group=self._group):
            try:
                loaded = entry.load()
            except Exception as error:
                raise FacejobError(f"the plug-in {entry.name} ({entry.value}) can't be loaded: {error}") from None
            if not isinstance(loaded, self._kind):
                raise FacejobError(f"the plug-in {entry.name} ({entry.value}) is not a {self._kind.__name__}.")
            added[entry.name] = loaded
        return {name: loaded for name, loaded in added.items() if name not in self.built_in}
