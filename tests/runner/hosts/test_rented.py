"""Renting, against stand-ins that run the real agent."""

import json
import signal
import time

import pytest

from facejob.records.launch import Launch
from facejob.store.registry import open_store
from facejob.store.retry import ServiceError
from tests.rigs.clouds import ACCOUNT_KEY, RunPod, Vast
from tests.rigs.processes import until
from tests.rigs.renting import RUN, kill_with_guard, only_runpod, ours
from tests.rigs.s3 import SECRET


@pytest.mark.quick
def test_a_run_is_quoted_billed_and_torn_down(user, cloud):
    cloud.habits.add("throttle" if cloud.name == "runpod" else "none")
    user.script("write('model.pt', b'w'); print(dict(os.environ))")
    assert "--yes" in user.error(*RUN[:-1]) and not ours(cloud)
    done = user(*RUN, "--json")
    receipt = json.loads(done.stdout)
    assert "an hour (live)" in done.stderr and "timeout   1h" in done.stderr
    assert (receipt["teardown"], receipt["host"]["gpu"], receipt["cost"]["provider_usd"]) == ("confirmed", "a100", 0.02)
    assert receipt["host"]["usd_per_hour"] < 1.25 and not cloud.billing()
    assert {"boot", "run", "save", "hold"} <= {line["item"] for line in receipt["cost"]["lines"]}
    assert 0 < receipt["cost"]["total_usd"] == pytest.approx(sum(line["usd"] for line in receipt["cost"]["lines"]))
    [machine] = ours(cloud)
    handed = Launch.pop_from(dict(machine.env)).model_dump_json()
    assert SECRET not in handed and ACCOUNT_KEY not in handed
    assert machine.key not in done.stderr and "FACEJOB_LAUNCH" not in done.stderr


@only_runpod
def test_a_hosts_credentials_reach_only_its_own_run(minio, user, cloud):
    """moto enforces no policy."""
    other, own = (user.json(*RUN)["run_id"] for _ in range(2))
    [access] = Launch.pop_from(dict(ours(cloud)[1].env)).stores
    store = open_store(access.url, access.credentials)
    store.put(f"runs/{own}/files/a/b", b"x")
    assert store.get(f"runs/{own}/spec.json") and 0 < access.credentials.expires_at - time.time() < 4 * 3600
    for forbidden in (
        lambda: store.get(f"runs/{other}/result.json"),
        lambda: store.put(f"runs/{other}/result.json", b"x"),
        lambda: store.delete([f"runs/{other}/result.json"]),
        lambda: list(store.list("runs/")),
        lambda: store.put(f"runs/{own}/spec.json", b"x"),
    ):
        with pytest.raises(ServiceError, match="AccessDenied"):
            forbidden()


@only_runpod
@pytest.mark.long
def test_a_store_without_sts_needs_keys_named_for_hosts(user, cloud):
    cloud.store.rule = lambda request: "403" if request.path == "/" else None
    assert "FACEJOB_HOST_ACCESS_KEY_ID" in user.error(*RUN) and not ours(cloud)
    user.env |= {"FACEJOB_HOST_ACCESS_KEY_ID": user.env["AWS_ACCESS_KEY_ID"], "FACEJOB_HOST_SECRET_ACCESS_KEY": SECRET}
    user(*RUN)


def test_the_host_ends_itself_after_the_command_is_killed(user, cloud):
    user.script("tell('ready'); wait_for('go'); write('model.pt', b'w')")
    process = user.start(*RUN)
    user.wait_for("ready")
    until(lambda: '"has_watchdog":true' in next(user.home.glob("ledger/leases/*.json")).read_text())
    kill_with_guard(user, process)
    assert "billing" not in user("jobs", "list").stderr
    user.tell("go")
    until(lambda: not cloud.billing())
    assert user.elsewhere().json("runs", "wait", "last")["teardown"] == "confirmed"
    assert [finding["outcome"] for finding in user.json("gc")] == ["released"]
    assert "billing" not in user("jobs", "list").stderr


@pytest.mark.parametrize("trouble", ["no-capacity", "lost-reply", "failure-with-id", "stuck", "broken-gpu"])
@pytest.mark.long
def test_a_bad_start_leaves_no_orphan(user, cloud, trouble):
    cloud.trouble = [trouble]
    user.env["FACEJOB_BOOT_TIMEOUT"] = "6s" if trouble in ("stuck", "failure-with-id") else "2m"
    receipt = user.json(*RUN)
    assert len(cloud.existing()) == 3 and len(ours(cloud)) == (1 if trouble in ("no-capacity", "lost-reply") else 2)
    assert (receipt["host"]["usd_per_hour"] < 1.25) == (trouble == "lost-reply")
    if trouble in ("stuck", "broken-gpu"):
        assert receipt["cost"]["lines"][0]["item"] == "failed boot"


def test_no_offer_above_the_quote_is_tried(user, cloud):
    cloud.trouble = ["no-capacity"] * 2
    receipt = user.json(*RUN, expect=6)
    assert "no host could be had" in receipt["reason"] and not ours(cloud)
    assert "can offer no h100" in user.error(*RUN, "--gpu", "h100", expect=6)


@pytest.mark.parametrize("when", ["before the reply", "while it boots"])
def test_gc_finds_the_host_of_a_killed_command(user, cloud, when):
    cloud.trouble = ["stuck"]
    rent = cloud.rent

    def rent_and_kill(*arguments):
        made = rent(*arguments)
        if when == "before the reply":
            kill_with_guard(user, process)
        return made

    cloud.rent = rent_and_kill
    process = user.start(*RUN)
    until(lambda: cloud.billing())
    if when == "while it boots":
        until(lambda: cloud.requests[-1][0] == "GET")  # It has had the reply, and now watches the host.
        kill_with_guard(user, process)
    process.wait()
    assert [finding["outcome"] for finding in user.json("gc")] == ["live"]
    user.env["FACEJOB_BOOT_TIMEOUT"] = "0.1s"
    assert [finding["outcome"] for finding in user.json("gc")] == ["released"] and not cloud.billing()


@only_runpod
def test_ctrl_c_while_the_host_boots_releases_it(user, cloud):
    cloud.trouble = ["stuck"]
    process = user.start(*RUN, "--json")
    until(lambda: cloud.billing())
    process.send_signal(signal.SIGINT)
    assert json.loads(user.finish(process, expect=1).stdout)["status"] == "cancelled" and not cloud.billing()


@pytest.mark.parametrize("habit", ["delete-500", "delete-ignored"])
@pytest.mark.long
def test_a_delete_that_did_not_work_is_exit_7(user, cloud, habit):
    cloud.habits = {habit, "stop-500"}
    done = user(*RUN, expect=7)
    assert "NOT confirmed" in done.stdout and "may be billing" in done.stderr
    user("gc", expect=7)
    cloud.habits = set()
    user("gc")
    assert user.json("runs", "wait", "last")["teardown"] == "confirmed" and not cloud.billing()


def test_the_client_deletes_a_host_whose_own_key_may_not(user, cloud):
    cloud.habits = {"own-key-forbidden"}
    assert user.json(*RUN)["teardown"] == "confirmed" and not cloud.billing()


def test_a_host_that_cannot_delete_itself_at_least_stops(user, cloud):
    cloud.habits = {"own-delete-forbidden"}
    user(*RUN, "--detach")
    user.clean_up()
    until(lambda: not cloud.billing())
    user("gc")
    assert len(cloud.existing()) == 3


def test_a_restarted_container_saves_and_does_not_train_again(user, cloud):
    user.script(
        "open(os.environ['SIGNALS'] + '/starts', 'a').write('x')\n"
        "write('model.pt', b'w'); tell('ready'); time.sleep(100)"
    )
    process = user.start(*RUN)
    user.wait_for("ready")
    ours(cloud)[0].crash()
    user.finish(process, expect=1)
    assert user.files() == {"model.pt": b"w"} and (user.signals / "starts").read_text() == "x" and not cloud.billing()


def test_held_outputs_park_the_host_and_recover_brings_new_credentials(user, cloud, s3, prefix):
    user.script("tell('ready'); wait_for('go'); write('model.pt', b'w')")
    process = user.start(*RUN, "--hold", "1s", "--json")
    user.wait_for("ready")
    [machine] = ours(cloud)
    expired = Launch.pop_from(dict(machine.env)).stores[0].credentials.key_id
    cloud.store.rule = lambda request: "403" if expired in request.headers.get("Authorization", "") else None
    user.tell("go")
    done = user.finish(process, expect=4)
    assert json.loads(done.stdout)["teardown"] == "parked" and machine.state == "stopped" and "a day" in done.stderr
    assert [finding["outcome"] for finding in user.json("gc")] == ["held"] and machine.state == "stopped"
    # A store that was failing may have kept half of the last heartbeat.
    s3.write(f"{prefix}/runs/{json.loads(done.stdout)['run_id']}/heartbeat.json", b'{"format": 1, "sta')
    route, delays = cloud.route, [4]

    def slow_to_start(method, *rest):
        time.sleep(delays.pop() if delays and method != "GET" else 0)
        return route(method, *rest)

    cloud.route = slow_to_start
    receipt = user.json("recover", "last")
    assert (receipt["status"], receipt["teardown"], machine.state) == ("succeeded", "confirmed", "gone")
    seconds = {line["item"]: line["seconds"] for line in receipt["cost"]["lines"]}
    assert user.files() == {"model.pt": b"w"} and seconds["parked disk"] > 4
    woken_at = max(at for state, at in machine.history if state == "booting")
    assert seconds.get("recovery", 0) < machine.history[-1][1] - woken_at + 3


@only_runpod
@pytest.mark.long
def test_a_host_that_cannot_park_says_its_rate_and_keeps_trying(user, cloud):
    cloud.habits = {"stop-500"}
    cloud.store.rule = lambda request: "403" if "/files/" in request.path else None
    assert "not parked, and bills $1.21 an hour" in user(*RUN, "--hold", "0", expect=4).stderr
    cloud.store.always(None)
    until(lambda: not cloud.billing())
    assert user.files() == {"model.pt": b"w"}


@only_runpod
@pytest.mark.long
def test_extending_stops_at_the_credentials_end(user, cloud):
    user.script("time.sleep(100)")
    user(*RUN, "--detach")
    assert user.json("runs", "extend", "last")["timeout"] == 7200
    assert "at most" in user.error("runs", "extend", "last", "--by", "5h")
    assert user.json("runs", "cancel", "last")["teardown"] == "confirmed"


@only_runpod
def test_what_is_wrong_is_found_before_renting(user, cloud):
    assert "can't reach a folder" in user.error(*RUN, "--store", user.folder / "store")
    user.write("requirements.txt", "local-package @ file:///nowhere")
    assert "path on this machine" in user.error(*RUN)
    user.write("requirements.txt", "--no-index\nsix==1.16.0\nsix==1.17.0")
    assert "can't be met" in user.error(*RUN)
    user.write("requirements.txt", "")
    user.env["RUNPOD_API_KEY"] = "wrong"
    assert "Check the API key" in user.error(*RUN) and not ours(cloud)


@pytest.mark.long
def test_gpus_doctor_and_the_cheapest_provider(user, s3, prefix, tmp_path):
    with RunPod(tmp_path) as runpod, Vast(tmp_path) as vast:
        user.env |= {"FACEJOB_VAST_URL": vast.url, "FACEJOB_STORE": s3.url(prefix), **runpod.env}
        assert {offer["provider"] for offer in user.json("gpus")} == {"runpod"} and not vast.requests
        user.env |= vast.env
        assert "rtx4090" in user("gpus").stdout and "rtx4090" not in user("gpus", "--gpu", "40gb").stdout
        quote = user.json("run", "face_or_not", "--gpu", "a100", "--dry-run")["quote"]
        assert quote["offers"][0]["listed_on"] is None and {offer["provider"] for offer in quote["offers"]} == {
            "runpod",
            "vast",
        }
        assert {check["name"]: check["outcome"] for check in user.json("doctor")}["credentials for hosts"] == "ok"
        assert not runpod.machines and not vast.machines


@only_runpod
@pytest.mark.long
def test_a_sweep_reserves_each_cells_worst_case(user, cloud):
    sweep = ("sweep", *RUN[1:], "--grid", "seed=1,2,3", "--max-parallel", "3", "--timeout", "1m")
    worst = user.json(*sweep, "--dry-run")["quote"]["worst_case_usd"]
    assert "more than --max-cost" in user.error(*sweep, "--max-cost", worst / 2)
    at_once, rent = [], cloud.rent
    cloud.rent = lambda *arguments: (at_once.append(len(cloud.billing())), rent(*arguments))[1]
    assert len(user.json(*sweep, "--max-cost", worst * 1.5)["runs"]) == 3 and set(at_once) == {0}


def test_hugging_face_jobs_need_a_fallback_or_a_choice(user, hub, s3, prefix):
    user.env["FACEJOB_STORE"] = s3.url(prefix)
    user.script("write('model.pt', b'w')")
    assert "--accept-loss" in user.error(*RUN) and not hub.machines
    receipt = user.json(*RUN, "--accept-loss")
    assert receipt["teardown"] == "confirmed" and receipt["host"]["usd_per_hour"] == pytest.approx(2.5, abs=0.001)
    assert hub.machines[0].request["timeoutSeconds"] > 3600 + 600 and not hub.billing()
