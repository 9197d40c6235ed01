"""A seeded order that doesn't depend on what else is being shuffled."""

import hashlib
import unicodedata
from collections.abc import Callable, Iterable
from typing import TypeVar

Item = TypeVar("Item")


def shuffled(items: Iterable[Item], seed: int, name: Callable[[Item], str]) -> list[Item]:
    """Order by a hash of each name, so that one file more or less doesn't redraw a whole split."""

    def place(item: Item) -> bytes:
        # macOS stores accents decomposed.
        text = unicodedata.normalize("NFC", f"{seed}/{name(item)}")
        return hashlib.sha256(text.encode(errors="surrogateescape")).digest()

    return sorted(items, key=place)
