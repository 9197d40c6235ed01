"""Arrays on disk: numeric CSV files, and caches that know what they were computed from."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from facejob.jobs.common.contract import replacing, write_text


def write_columns(path: Path, columns: Mapping[str, NDArray[Any]]) -> None:
    """Floats are written with the fewest digits that read back to the same float64."""
    rows = zip(*(map(repr, column.tolist()) for column in columns.values()), strict=True)
    write_text(path, "\n".join([",".join(columns), *map(",".join, rows), ""]))


def read_columns(path: Path, dtype: type, columns: tuple[int, ...]) -> NDArray[Any]:
    return np.loadtxt(path, dtype, delimiter=",", skiprows=1, usecols=columns)


def cached(path: Path, key: str, compute: Callable[[], NDArray[Any]]) -> NDArray[Any]:
    """The array in an .npz file if it was stored under this key, or else a fresh one, which is stored."""
    with suppress(OSError, ValueError, KeyError, EOFError, BadZipFile), np.load(path) as stored:
        if stored["key"] == key:
            return np.asarray(stored["values"])
    values = compute()
    with replacing(path) as partial:
        np.savez(partial, key=key, values=values)
    return values
