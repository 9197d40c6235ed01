import csv
import signal

import pytest

from tests.rigs.processes import until

JOB = """
    params = json.loads(os.environ["FACEJOB_PARAMS"])
    open(os.environ["SIGNALS"] + "/starts", "a").write(f"{params['n']}\\n")
    if params["n"] == 2:
        tell("second"); wait_for("go")
    write("model.pt", b"%d" % params["n"])
    json.dump({"loss": abs(params["n"] - 2), "=cmd()": 1}, open("metrics.json", "w"))
"""
SWEEP = ("sweep", "train.py", "--grid", "n=1,2,3", "--grid", "tag==1+1")


def starts(user):
    return sorted((user.signals / "starts").read_text().split())


@pytest.mark.long
def test_a_killed_sweep_finishes_only_what_is_missing_and_feeds_a_follow_up(user, s3, prefix):
    user.env["FACEJOB_STORE"] = s3.url(prefix)
    user.script(JOB)
    process = user.start(*SWEEP)
    user.wait_for("second")
    process.kill()
    user.tell("go")
    table = user(*SWEEP, "--csv", user.folder / "table.csv").stdout
    assert starts(user) == ["1", "2", "3"] and "3 of 3 succeeded" in table
    rows = list(csv.DictReader((user.folder / "table.csv").open()))
    assert [row["loss"] for row in rows] == ["0", "1", "1"] and rows[0]["tag"] == "'=1+1" and "'=cmd()" in rows[0]
    other = user.elsewhere()
    other.script(JOB)
    sweep = other.json(*SWEEP)
    assert len(sweep["runs"]) == 3 and not list(other.signals.iterdir())
    other.script("import glob; print(sorted(open(path).read() for path in glob.glob('fits/*/model.pt')))")
    assert "['1', '2', '3']" in other("run", "train.py", "--input", f"fits=sweep:{sweep['sweep_id']}").stdout


def test_its_own_table_report_and_fetched_files_make_no_new_sweep(user):
    user.script(JOB)
    user.tell("go")
    sweep_id = user.json(*SWEEP, "--csv", "table.csv")["sweep_id"]
    user("report", sweep_id)
    user("artifacts", "get", "last")
    assert user.json(*SWEEP, "--csv", "table.csv")["sweep_id"] == sweep_id and starts(user) == ["1", "2", "3"]


def test_a_failure_repeats_only_its_own_cell(user):
    user.script(JOB.replace('tell("second"); wait_for("go")', 'assert os.path.exists(os.environ["SIGNALS"] + "/go")'))
    assert [run["status"] for run in user.json(*SWEEP, "--max-parallel", "3", expect=1)["runs"]] == [
        "succeeded",
        "failed",
        "succeeded",
    ]
    user.tell("go")
    user(*SWEEP)
    assert starts(user) == ["1", "2", "2", "3"]


def test_ctrl_c_cancels_and_starts_no_more(user):
    user.script(JOB)
    process = user.start(*SWEEP)
    user.wait_for("second")
    process.send_signal(signal.SIGINT)
    table = user.finish(process, expect=1).stdout
    assert "cancelled" in table and "not started" in table and starts(user) == ["1", "2"]
    until(lambda: not user.processes())


@pytest.mark.quick
def test_values_reach_an_argparse_script(user):
    user.script("json.dump({'given': sys.argv[1:]}, open('metrics.json', 'w'))")
    runs = user.json("sweep", "train.py", "--grid", "lr=1e-3, 0.10", "--", "--lr={lr}", "{other}")["runs"]
    assert [run["metrics"]["given"] for run in runs] == [["--lr=1e-3", "{other}"], ["--lr=0.10", "{other}"]]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("face_or_not --grid epochs=1,x", "epochs=x"),
        ("face_or_not --grid epochs=1,1", "twice"),
        ("face_or_not --grid epochs=1 -p epochs=2", "both"),
        ("face_or_not", "needs a grid"),
    ],
)
def test_a_bad_grid_starts_nothing(user, arguments, said):
    assert said in user.error("sweep", *arguments.split()) and not list(user.home.glob("ledger/runs/*"))
