"""Read CSV files as spreadsheets save them, and write ones that spreadsheets won't run as formulas."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from facejob.jobs.common.contract import replacing
from facejob.jobs.definition import JobError

_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_MAX_TITLE_ROWS = 20
_LONGEST_LISTED_LINE = 2000
SEPARATOR = r"[\s,;|]+"
"""Between the fields of a list, whatever saved it."""


@dataclass(frozen=True)
class Row:
    line: int
    cells: Mapping[str, str]

    def __getitem__(self, column: str) -> str:
        """The trimmed cell; empty where the row or the file lacks that column."""
        return self.cells.get(column, "")


def read_text(path: Path) -> str:
    """A user's text file, with any style of line ending turned into newlines."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise JobError(f"{path.name} is not UTF-8 text. Save it as UTF-8 (in Excel: CSV UTF-8).") from None
    except OSError as error:
        raise JobError(f"can't read {path}: {error.strerror}. Check the input's path.") from None


def listed_lines(path: Path) -> Iterator[tuple[str, str]]:
    """A list's lines with their places, less comments and what a spreadsheet adds: quotes and empty cells."""
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if len(line) > _LONGEST_LISTED_LINE:
            raise JobError(f"{path.name}, line {number} has {len(line):,} characters. Is it the right file?")
        line = re.sub(rf"^{SEPARATOR}|{SEPARATOR}$", "", line.replace('"', ""))
        if line and not line.startswith(("#", "sep=")):
            yield f"{path.name}, line {number}", line


def slug(text: str) -> str:
    """One spelling for `No Face`, `no-face` and `no_face`, and for the accents that macOS decomposes."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFC", text).strip().lower())


def read_csv(path: Path, required: Sequence[str]) -> list[Row]:
    """The rows under the first line that names the `required` columns. Column names are slugs."""
    text = read_text(path)
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            for cells in reader:
                header = [slug(cell) for cell in cells]
                if set(required) <= set(header):
                    return _rows(path, header, ((reader.line_num, cells) for cells in reader))
                if reader.line_num > _MAX_TITLE_ROWS:
                    break
        except csv.Error as error:
            raise JobError(f"{path.name}, line {reader.line_num}: {error}. Check its quotes.") from None
    raise JobError(f"{path.name} has no header row with the columns {', '.join(required)}. Add one.")


def _rows(path: Path, header: list[str], lines: Iterable[tuple[int, list[str]]]) -> list[Row]:
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise JobError(f"{path.name} has two columns named {repeated[0]}. Remove or rename one.")
    rows = []
    for line, raw in lines:
        cells = [_unescape(cell.strip()) for cell in raw]
        if any(cells[len(header) :]):
            raise JobError(
                f"{path.name}, line {line} has {len(cells)} cells and the header has {len(header)}. "
                "Put quotes around values that contain the separator."
            )
        if any(cells) and [slug(cell) for cell in cells] != header:
            rows.append(Row(line, dict(zip(header, cells, strict=False))))
    return rows


def write_csv(path: Path | str, rows: Sequence[Mapping[str, object]], columns: Sequence[str] | None = None) -> None:
    """Floats round-trip and None is an empty cell. `columns` defaults to every key, as first seen."""
    if columns is None:
        columns = list(dict.fromkeys(name for row in rows for name in row))
    with (
        replacing(path) as partial,
        partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(_escape, columns))
        writer.writerows([_escape(row.get(name)) for name in columns] for row in rows)


def _escape(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _unescape(cell: str) -> str:
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell
