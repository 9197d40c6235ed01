"""Orders that go on with no terminal."""

import shutil
import signal

import pytest

from tests.rigs.processes import until

LOSES_ITS_HOST = """
    open(os.environ["SIGNALS"] + "/starts", "a").write("x")
    if not os.path.exists(os.environ["SIGNALS"] + "/first"):
        tell("first"); time.sleep(600)
    tell("second"); wait_for("go")
"""
CELL = """
    open(os.environ["SIGNALS"] + "/starts", "a").write(sys.argv[1])
    tell(sys.argv[1])
    if sys.argv[1] == "2":
        wait_for("go")
"""
SWEEP = ("sweep", "train.py", "--grid", "n=1,2,3")


def drivers(user):
    return [process for process in user.processes() if "facejob.runner.drive.detached" in process.cmdline()]


def starts(user):
    return (user.signals / "starts").read_text()


def lose_host(user, run_id):
    agent = user.agent()
    agent.suspend()
    shutil.rmtree(user.home / "hosts" / run_id)
    agent.kill()


@pytest.mark.parametrize("driver_dies", [False, pytest.param(True, marks=pytest.mark.long)])
def test_one_driver_retries_and_another_takes_over_if_it_dies(user, driver_dies):
    user.script(LOSES_ITS_HOST)
    run_id = user.json("run", "train.py", "--retries", "1", "--detach")["run_id"]
    user.wait_for("first")
    (driver,) = drivers(user)
    waiting = user.start("runs", "wait", run_id)
    if driver_dies:
        driver.kill()
    lose_host(user, run_id)
    user.wait_for("second")
    user.tell("go")
    assert "succeeded" in user.finish(waiting).stdout and starts(user) == "xx"
    until(lambda: not user.processes())
    assert not list(user.home.glob("ledger/orders/*"))


@pytest.mark.slow
def test_a_detached_sweep_goes_on_and_the_same_command_takes_over(user):
    user.script(CELL)
    assert "runs wait" in user(*SWEEP, "--detach", "--", "{n}").stdout
    user.wait_for("2")
    following = user.start(*SWEEP, "--", "{n}")
    assert b"another driver" in following.stderr.readline()
    drivers(user)[0].kill()
    user.tell("go")
    assert "3 of 3 succeeded" in user.finish(following).stdout and starts(user) == "123"


@pytest.mark.long
def test_ctrl_c_reaches_the_driver_in_the_background(user):
    user.script(CELL)
    user(*SWEEP, "--detach", "--", "{n}")
    user.wait_for("2")
    following = user.start(*SWEEP, "--", "{n}")
    assert b"another driver" in following.stderr.readline()
    following.send_signal(signal.SIGINT)
    table = user.finish(following, expect=1).stdout
    assert "cancelled" in table and "not started" in table and starts(user) == "12"
    until(lambda: not user.processes())


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--driver box", "ssh://USER@HOST"),
        ("--driver ssh://me@127.0.0.1:1", "Use --detach"),
        ("--driver ssh://me@127.0.0.1:1 --on runpod", "can't reach a folder"),
    ],
)
def test_a_driver_that_could_not_work_is_refused(user, flags, said):
    user.script("")
    assert said in user.error("run", "train.py", "--timeout", "1m", *flags.split())
