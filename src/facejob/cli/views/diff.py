"""Two runs side by side."""

from facejob.base.text import one_line
from facejob.cli.views.output import print_table, styled
from facejob.metrics.names import is_number
from facejob.reports.tables import shown
from facejob.runner.history.diff import Change, RunDiff

_SECTIONS = {
    "run": "run",
    "params": "parameters",
    "args": "arguments",
    "env": "variables",
    "inputs": "inputs",
    "packages": "packages",
    "metrics": "metrics",
}
_LINE_STYLES = {"+": "good", "-": "bad", "@": "dim"}


def print_diff(diff: RunDiff, typed_a: str, typed_b: str) -> None:
    rows = [
        ["" if number else title, "" if section == "args" else change.name, *_values(change, section)]
        for section, title in _SECTIONS.items()
        for number, change in enumerate(getattr(diff, section))
    ]
    if rows:
        sides = (
            run if run.startswith(typed) else f"{typed} ({run})"
            for typed, run in ((typed_a, diff.a), (typed_b, diff.b))
        )
        print_table(["", "", *sides, ""], rows)
    same = [title for section, title in (*_SECTIONS.items(), ("code", "code")) if not getattr(diff, section)]
    if same := [title for title in same if title != "run" and not (title == "packages" and diff.notes)]:
        print("\n" * bool(rows) + f"The same in both: {', '.join(same)}.")
    for note in diff.notes:
        print(note)
    for file in diff.code:
        print()
        for line in file.diff.split("\n"):
            style = "bold" if line.startswith(("--- a/", "+++ b/")) else _LINE_STYLES.get(line[:1])
            print(styled("\t".join(map(one_line, line.split("\t"))), style))


def _values(change: Change, section: str) -> list[str]:
    """Both, and by how much a metric moved. They are written in full where rounding would make them look alike."""
    values = ["-" if value is None else shown(value) for value in (change.a, change.b)]
    if values[0] == values[1]:
        values = [repr(change.a), repr(change.b)]
    is_measured = section == "metrics" and is_number(change.a) and is_number(change.b)
    return [*values, f"{change.b - change.a:+.4g}" if is_measured else ""]
