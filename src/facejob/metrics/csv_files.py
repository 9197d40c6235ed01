"""Metrics in a table: a column for each, as Lightning, Ultralytics and Keras write them, or a row for each."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import chain, compress, islice, zip_longest
from typing import Any

from facejob.metrics.curves import Reading
from facejob.metrics.names import STEP_NAMES, step_name

_DELIMITERS = ",;\t|"
_LINES_WITH_HEADER, _BATCH = 30, 4096
_NO_VALUE = {"", "-", "--", "\u2013", "\u2014", "na", "n/a", "#n/a", "null", "none"}
_NAME_COLUMNS = {"metric", "name", "tag", "key"}
_NUMBER = re.compile(r"([-+]?[\d.,]*\d[.,]?)([eE][-+]?\d+)?(%?)", re.ASCII)
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPING = str.maketrans("\u2212", "-", " \u00a0\u202f\u2019'") | {
    wide: wide - 0xFEE0 for wide in range(0xFF05, 0xFF1A)
}


def read_table(text: str, *, needs_step: bool) -> Reading:
    """With `needs_step`, a table that counts no steps or epochs holds no metrics. Raises ValueError."""
    try:
        return _read(text, needs_step)
    except csv.Error as error:
        raise ValueError(f"it is not a table ({error})") from None


def _read(text: str, needs_step: bool) -> Reading:
    reading = Reading()
    delimiter, header, skipped = max((_header(text, delimiter) for delimiter in _DELIMITERS), key=_fitness)
    step = step_name(header)
    if needs_step and not step:
        return reading
    if not header:
        raise ValueError("it has no row of column names with numbers below")
    numbers = _Numbers(() if delimiter == "," and '"' not in text else chain.from_iterable(_rows(text, delimiter)))
    counters = [number for number, name in enumerate(header) if name.lower() in STEP_NAMES]
    roles = {name.lower(): name for name in header}
    named_by = next((roles[name] for name in roles if name in _NAME_COLUMNS and "value" in roles), None)
    rows = islice(_rows(text, delimiter), skipped, None)
    while batch := list(islice(rows, _BATCH)):
        columns = [numbers.of(cells) for cells in islice(zip_longest(*batch, fillvalue=""), len(header))]
        # A repeated header, or a row of totals.
        if odd := [columns[n] for n in counters if n < len(columns) and str in map(type, columns[n])]:
            kept = [str not in map(type, cells) for cells in zip(*odd, strict=True)]
            columns = [list(compress(column, kept)) for column in columns]
        table = {name: column for name, column in zip(header, columns, strict=False) if name}
        xs = table.get(step or "", [None] * len(columns[0]) if columns else [])
        if named_by:
            triples = zip(table.get(named_by, ()), table.get(roles["value"], ()), xs, strict=False)
            reading.add_rows([{str(name): y} | ({step: x} if step else {}) for name, y, x in triples if name])
            continue
        for name, values in table.items():
            if None in values:
                present = [value is not None for value in values]
                reading.add(name, step, list(compress(xs, present)), list(compress(values, present)))
            else:
                reading.add(name, step, xs, values)
    for name, value in reading.final.items():
        if type(value) is float and value.is_integer() and name.lower() in STEP_NAMES:
            reading.final[name] = int(value)
    return reading


def _rows(text: str, delimiter: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)


def _header(text: str, delimiter: str) -> tuple[str, list[str], int]:
    """The last row of names above the first that has a number, and how many rows lead up to the data."""
    header: list[str] = []
    skipped = 0
    with suppress(csv.Error):
        for number, row in enumerate(islice(_rows(text[: 2**20], delimiter), _LINES_WITH_HEADER), 1):
            cells = [cell.strip() for cell in row]
            filled, width = [cell for cell in cells if cell], sum(map(bool, header))
            if step_name(cells) or not any(_NUMBER.fullmatch(cell.translate(_GROUPING)) for cell in filled):
                if len(filled) >= max(width, 1) and not (step_name(header) and not step_name(cells)):
                    header, skipped = cells, number
            elif header and len(filled) <= len(header) and (width > 1 or len(cells) == 1):
                return delimiter, header, skipped
    return delimiter, header if step_name(header) else [], skipped


def _fitness(found: tuple[str, list[str], int]) -> tuple[bool, int]:
    return bool(step_name(found[1])), sum(map(bool, found[1]))


class _Numbers:
    """Cells as numbers, by the decimal mark that the table's own unmistakable numbers have."""

    def __init__(self, cells: Iterable[str]) -> None:
        matches = (_NUMBER.fullmatch(cell.translate(_GROUPING)) for cell in cells)
        self._marks = {_mark_of(found[1]) for found in matches if found and not _EITHER_WAY.fullmatch(found[1])} - {""}

    def of(self, cells: Sequence[str]) -> list[Any]:
        """None where there is no value, and the text where it is no number."""
        if "," not in self._marks:
            with suppress(ValueError):
                return [float(cell) if cell else None for cell in cells]
        return [self._one(cell.strip()) for cell in cells]

    def _one(self, cell: str) -> float | str | None:
        if not (found := _NUMBER.fullmatch(cell.translate(_GROUPING))):
            with suppress(ValueError):
                return float(cell)
            return None if cell.lower() in _NO_VALUE else cell
        digits, mark = found[1], _mark_of(found[1])
        if _EITHER_WAY.fullmatch(digits):
            if len(self._marks) == 1:
                (mark,) = self._marks
            elif self._marks or mark == ",":
                raise ValueError(f"the mark in {cell} may part thousands or decimals. Write 1234 or 1.234")
        whole, _, fraction = digits.rpartition(mark) if mark and mark in digits else (digits, "", "")
        if not re.fullmatch(r"[-+]?(\d*|\d{1,3}([.,]\d{3})+)", whole) or not re.fullmatch(r"\d*", fraction):
            return cell
        try:
            exact = Decimal(f"{re.sub('[.,]', '', whole)}.{fraction}{found[2] or ''}")
            return float(exact / 100 if found[3] else exact)
        except ArithmeticError:
            return cell


def _mark_of(digits: str) -> str:
    """The last one, unless it is repeated: then it parts thousands."""
    marks = re.findall("[.,]", digits)
    return str(marks[-1]) if marks and marks.count(marks[-1]) == 1 else ""
