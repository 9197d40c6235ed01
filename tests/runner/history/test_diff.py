from facejob.cli.views.diff import print_diff
from facejob.runner.history.diff import code_changes, diff_runs
from tests.rigs.stored_runs import Shelf


def test_each_kind_of_difference_is_shown_as_text(tmp_path, capsys):
    shelf = Shelf(tmp_path)
    a = shelf.add(
        params={"layers": [1, 2], "seed": 1},
        args=["0.5"],
        code={"train.py": b"a\nb\n", "same.py": b"x"},
        packages={"torch": "2.1", "numpy": "2"},
        metrics={"accuracy": 0.50000001},
    )
    b = shelf.add(
        params={"layers": [1, 3], "seed": 1},
        args=["0.625"],
        code={"train.py": b"a\n\x1b[2Jc\n", "same.py": b"x"},
        packages={"torch": "2.2", "numpy": "2"},
        metrics={"accuracy": 0.50000002},
    )
    diff = diff_runs(shelf.run(a), shelf.run(b))
    sections = diff.run, diff.params, diff.args, diff.packages, diff.metrics
    assert [[change.name for change in section] for section in sections] == [
        [],
        ["layers"],
        ["args"],
        ["torch"],
        ["accuracy"],
    ]
    print_diff(diff, a, b)
    shown = capsys.readouterr().out
    assert all(text in shown for text in ("0.625", "-b\n+\\x1b[2Jc", "0.50000002")) and "same.py" not in shown


def test_files_that_have_no_lines_to_show():
    found = code_changes({"crlf": b"a\n", "gone": b"", "blob": b"\0a"}, {"crlf": b"a\r\n", "blob": b"\0b"})
    assert [(file.change, file.diff.split()[-1]) for file in found] == [
        ("changed", "B"),
        ("changed", "endings"),
        ("removed", "empty"),
    ]
