"""Hosts that are kept for the next run."""

import pytest

from facejob.records.launch import Launch
from facejob.records.letter import Letter
from facejob.store.channel import new_key, seal
from facejob.store.layout import box_key
from facejob.store.registry import open_store
from tests.rigs import engine as engines
from tests.rigs.processes import until
from tests.rigs.renting import RUN, only_runpod, ours

SECRET = "canary-51c0ffee"
UNTIDY = """
    import pathlib, subprocess
    places = "x", "../x", "/tmp/x", "/srv/ckpt/last.pt", "~/.netrc", "~/.cache/huggingface/token", "data/x"
    marks = [pathlib.Path(place).expanduser() for place in places]
    cache = pathlib.Path("~/.cache/torch/weights").expanduser()
    commands = [path.read_bytes() for path in pathlib.Path("/proc").glob("[0-9]*/cmdline")]
    json.dump({
        "stale": [str(mark) for mark in marks if mark.exists()] + [c.decode() for c in commands if b"321" in c],
        "cached": cache.exists(),
        "token": "TOKEN" in os.environ,
        "data": open("data/rows.txt").read(),
    }, open("metrics.json", "w"))
    for path in *marks, cache:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("x")
    open("data/rows.txt", "w").write("changed")
    subprocess.Popen(["sleep", "321"], start_new_session=True)
"""


def total(*receipts):
    return sum(receipt["cost"]["total_usd"] for receipt in receipts)


@pytest.mark.slow
def test_the_next_run_takes_a_kept_host_and_the_receipts_add_up(user, cloud):
    first = user.json(*RUN, "--keep", "10m")
    (host,) = user.json("hosts", "list")
    assert (first["teardown"], host["state"], host["deadline"]) == ("kept", "idle", first["kept_until"])
    user.script("write('model.pt', b'edited'); sys.exit(3)")
    second = user(*RUN, "--max-cost", "1", expect=1)
    assert "taking the warm host" in second.stderr and "kept until" in second.stdout and len(ours(cloud)) == 1
    assert user.files() == {"model.pt": b"edited"}
    other = user.elsewhere()
    assert [row["state"] for row in other.json("hosts", "list")] == ["idle"]
    user("hosts", "rm", host["lease_id"][:5])
    assert not cloud.billing() and user.json("hosts", "list") == []
    receipts = [user.json("runs", "receipt", run) for run in (first["run_id"], "last")]
    (machine,) = ours(cloud)
    seconds = sum(line["seconds"] for receipt in receipts for line in receipt["cost"]["lines"])
    assert seconds == pytest.approx(machine.billed_seconds(), abs=2)
    assert ["kept" in str(receipt["cost"]) for receipt in receipts] == [True, False]
    assert total(other.json("runs", "receipt", first["run_id"])) == pytest.approx(total(receipts[0]))


@only_runpod
@pytest.mark.long
def test_an_idle_host_ends_itself_and_one_that_is_gone_is_not_waited_for(user, cloud):
    user(*RUN, "--keep", "1s")
    until(lambda: not cloud.billing())
    user(*RUN, "--keep", "10m")
    cloud.billing()[0].destroy()
    assert user.json(*RUN)["teardown"] == "confirmed" and len(ours(cloud)) == 3 and not cloud.billing()


@only_runpod
@pytest.mark.slow
def test_the_bucket_gives_nobody_a_secret_or_a_command(user, cloud, s3, prefix):
    """What a person with the bucket's keys can do: read every object, write boxes, and change stored code."""
    user.env["TOKEN"] = SECRET
    user.script("open(os.environ['SIGNALS'] + '/starts', 'a').write('x')")
    lease_id = user.json(*RUN, "--keep", "10m", "--secret", "TOKEN")["lease_id"]
    store, (machine,) = open_store(s3.url(prefix)), ours(cloud)
    assert not any(SECRET.encode() in store.get(item.key) for item in store.list(""))
    launch = Launch.pop_from(dict(machine.env))
    assert not launch.secrets
    launch.spec.run_id, launch.spec.command = "aaaaaaaaaa", ["touch", str(user.signals / "forged")]
    guessed, letter = launch.channel.model_copy(update={"key": new_key()}), Letter(runs=[launch])
    for box in store.get(box_key(lease_id, 1)), letter.to_bytes(), seal(guessed, 2, letter):
        store.put(box_key(lease_id, 2), box)
        reads = len(cloud.store.requests)
        until(lambda reads=reads: sum("00000002" in str(asked) for asked in cloud.store.requests[reads:]) >= 2)
    assert user.json(*RUN)["lease_id"] == lease_id
    assert (user.signals / "starts").read_text() == "xx" and not (user.signals / "forged").exists()
    assert store.find(box_key(lease_id, 1)) is None


@pytest.mark.long
def test_a_run_that_is_sealed_before_any_heartbeat_is_not_waited_for(user, engine, proxy):
    proxy.rule = lambda request: "403" if request.command == "PUT" and "heartbeat" in request.path else None
    user.env |= engines.ENV
    user.script("write('model.pt', b'quick')")
    try:
        receipt = user.json("run", "train.py", "--on", "docker", "--keep", "5m", expect=1)
        assert receipt["status"] == "failed" and "AccessDenied" in receipt["reason"]
    finally:
        user("hosts", "rm", "--idle")


@pytest.mark.parametrize("where", ["docker", "ssh"])
@pytest.mark.long
def test_a_kept_container_has_the_caches_and_nothing_else_of_the_last_run(user, engine, tmp_path, where):
    user.env |= engines.ENV | {"TOKEN": SECRET}
    user.script(UNTIDY)
    (user.folder / "data").mkdir()
    (user.folder / "data/rows.txt").write_text("rows")
    (tmp_path / "sshd").mkdir()
    with engines.sshd(tmp_path / "sshd") as (url, env):
        user.env |= env
        run = "run", "train.py", "--on", url if where == "ssh" else where, "--input", f"data={user.folder}/data"
        first = user.json(*run, "--keep", "5m", "--secret", "TOKEN")
        try:
            second = user.json(*run)
            assert second["lease_id"] == first["lease_id"] and second["teardown"] == "kept"
            assert second["metrics"] == {"stale": [], "cached": True, "token": False, "data": "rows"}
            assert user.json(*run, "--fresh")["metrics"]["cached"] is False
        finally:
            user("hosts", "rm", "--idle")
        assert not engines.containers_of(engine, first["lease_id"]) and user.json("hosts", "list") == []


@pytest.mark.parametrize(
    ("flags", "said"),
    [("--keep 5m", "Add --on docker"), ("--keep 5", "a unit"), ("--spot --on runpod", "Add --on vast")],
)
def test_what_a_provider_cannot_do_is_refused(user, flags, said):
    user.script("")
    assert said in user.error("run", "train.py", *flags.split())
