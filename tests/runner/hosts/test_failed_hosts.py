"""Hosts that don't start, can't run the job, or go down."""

import json

import pytest

from tests.rigs.machines import fake_torch
from tests.rigs.processes import until
from tests.rigs.renting import RUN, only_runpod, only_vast, ours

pytestmark = pytest.mark.slow


@pytest.mark.long
def test_each_failed_boot_is_explained_and_the_next_host_is_tried(user, cloud, tmp_path):
    cloud.machine_env |= fake_torch(tmp_path) | {"HOME": str(tmp_path)}
    cloud.gpus = [(f"NVIDIA A100 {kind}", 80, 1.2, "HIGH") for kind in "ABC"]
    cloud.asks = [(number, "A100 PCIE", 1.1) for number in (1, 2, 3)]
    cloud.trouble = ["bad-image", {"KERNEL_ERROR": "no kernel image is available"}]
    user.script("print('trained'); write('places', ' '.join(os.getenv(n, '') for n in ('HF_HOME', 'TMPDIR')).encode())")
    done = user(*RUN, "--json")
    for shown in done.stderr, " ".join(json.loads(done.stdout)["notes"]):
        assert "executable file not found" in shown and "torch 9.9: no kernel image" in shown
    assert len(ours(cloud)) == 3 and not cloud.billing() and user("logs", "last").stdout.count("trained") == 1
    on_the_mount = user.files()["places"].decode().count(str(ours(cloud)[2].folder / "disk"))
    assert on_the_mount == (2 if cloud.name == "runpod" else 0)


@only_runpod
@pytest.mark.long
def test_a_host_that_cannot_reach_the_store_says_so_in_its_log(user, cloud):
    cloud.gpus, rent = cloud.gpus[:1], cloud.rent

    def rent_with_no_store(*arguments):
        cloud.store.rule = lambda request: "403" if "probe" in request.path else None
        return rent(*arguments)

    cloud.rent = rent_with_no_store
    assert "AccessDenied" in user.json(*RUN, expect=6)["reason"] and not cloud.billing()


@only_vast
@pytest.mark.long
def test_a_dead_host_that_stays_listed_is_lost_retried_and_kept(user, cloud):
    user.env["FACEJOB_PROVIDER_POLL"] = "0.1s"
    user.script("""
        if not os.path.exists("last.pt"):
            write("tmp", b"1"); os.rename("tmp", "last.pt"); time.sleep(100)
    """)
    process = user.start(*RUN, "--retries", "1", "--json")
    user.stored("last.pt")
    ours(cloud)[0].stop("down")
    [first] = json.loads(user.finish(process).stdout)["earlier_tries"]
    assert user.json("runs", "show", first)["status"] == "lost"
    assert "Recover it before" in user("runs", "show", first).stdout
    assert [finding["outcome"] for finding in user.json("gc")] == ["held"]
    user("runs", "rm", first, "--yes", "--discard")
    until(lambda: len(cloud.existing()) == 3)


@pytest.mark.long
def test_a_hugging_face_job_that_fails_to_start_gives_its_reason(user, hub, s3, prefix):
    user.env["FACEJOB_STORE"], hub.trouble = s3.url(prefix), {"bad-image"}
    user.script("")
    receipt = user.json(*RUN, "--accept-loss", expect=6)
    assert "could not be started" in receipt["reason"] and "executable file not found" in " ".join(receipt["notes"])


@pytest.mark.long
def test_the_hubs_sold_out_flavors_stalls_and_a_token_that_may_not_rent(user, hub):
    hub.trouble, user.env["FACEJOB_HUB_TIMEOUT"] = {"stall", "no-jobs-right"}, "1"
    process = user.start("gpus", "--json")
    assert [offer["gpu"] for offer in json.loads(process.communicate(timeout=25)[0])] == ["a100"]
    assert user.json("gc") == []
