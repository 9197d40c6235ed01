"""RunPod's, Vast.ai's and the Hub's documented habits, with no agent behind them."""

import secrets
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from email.utils import formatdate

import pytest
from packaging.requirements import Requirement

from facejob.base.settings import load_settings
from facejob.providers.gpus import GpuRequest
from facejob.providers.protocol import HostRequest, Need, NoCapacity
from facejob.records.ids import new_run_id
from facejob.records.launch import Launch
from facejob.runner.client import Client
from facejob.runner.hosts.offers import live_offers
from facejob.runner.hosts.provisioning.bootstrapping import bootstrap_command
from facejob.store.retry import ServiceError, TransientError
from tests.rigs.clouds import RunPod, Vast
from tests.rigs.launches import launch_for
from tests.rigs.processes import ROOT

both = pytest.mark.parametrize("kind", [RunPod, Vast])


@pytest.fixture
def account(tmp_path, monkeypatch):
    """Gives a stand-in whose hosts never start, and a way to open a client, as each command does."""
    with ExitStack() as stack:

        def opened(kind):
            cloud = stack.enter_context(kind(tmp_path))
            cloud.trouble = ["stuck"] * 20
            for name, value in {**cloud.env, "FACEJOB_HOME": str(tmp_path / "home")}.items():
                monkeypatch.setenv(name, value)
            stack.callback(lambda: cloud.violations and pytest.fail(str(cloud.violations)))
            return cloud, lambda: Client(load_settings())

        yield opened


def need(gpu="a100", **more):
    wanted = GpuRequest.parse(gpu)
    return Need(wanted, 20, "13.0", wanted.capabilities("13.0"), **more)


def request_for(offer, **launch):
    launch = launch_for(offer.provider, **launch)
    return HostRequest(launch.spec.run_id, launch, offer, "image", ["python3"], cuda="13.0")


def offers(client, cloud, wanted):
    found, failures = live_offers(client(), [cloud.name], wanted)
    assert not failures
    return sorted(found, key=lambda offer: offer.usd_per_hour)


@both
def test_the_cheapest_offer_is_a_whole_card_that_runs_the_wheels_and_bad_rows_are_skipped(account, kind):
    cloud, client = account(kind)
    cloud.habits = {"garbled-offers"}
    assert offers(client, cloud, need("cheap"))[0].gpu == "rtx4090"


def test_a_named_card_is_never_a_slice(account):
    cloud, client = account(RunPod)
    assert [offer.gpu_memory_gb for offer in offers(client, cloud, need("rtxpro6000"))] == [96]


def test_an_offer_must_outlast_the_run(account):
    cloud, client = account(Vast)
    cloud.durations = {1: 3600}
    first = offers(client, cloud, need(seconds=7200))[0]
    assert first.id == "2" and first.ends_at > time.time() + 7200


def test_searches_ask_for_few_rows_and_a_spent_quota_says_when_it_returns(account):
    cloud, client = account(Vast)
    cloud.asks = [*cloud.asks, *((number, "RTX 4090", 0.2) for number in range(10, 700))]
    assert len(offers(client, cloud, need())) == 3 and cloud.rows_left == 20_000 - 3
    assert offers(client, cloud, need("cheap")) and cloud.rows_left > 20_000 - 50
    cloud.rows_left = 0
    assert "again at 20" in live_offers(client(), ["vast"], need(), 2)[1][0]


def test_a_name_that_vast_spells_otherwise_is_still_found(account):
    cloud, client = account(Vast)
    cloud.asks = [(1, "A100 NVL", 1.0)]
    assert [offer.gpu for offer in offers(client, cloud, need())] == ["a100"]


def test_the_creates_of_all_commands_queue(account):
    cloud, client = account(Vast)
    cloud.create_spacing, offer = 0.05, offers(client, cloud, need())[0]

    def create(provider):
        provider.wait_for_turn()
        turns.append(time.monotonic())
        provider.create(request_for(offer))

    turns = []
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(create, [client().provider("vast") for _ in range(4)]))
    assert len(cloud.machines) == 4 and max(turns) - min(turns) > 0.3


def test_runs_share_one_listing_which_slows_down_as_the_quota_shrinks(account):
    cloud, client = account(RunPod)
    provider, request = client().provider("runpod"), request_for(offers(client, cloud, need())[0])
    host_id = provider.create(request)
    cloud.requests, cloud.headers = [], {"RateLimit": '"minute";r=170;t=12, "day";r=100;t=40000'}
    for _ in range(5):
        other = client().provider("runpod")
        other.pace = 0
        host = other.find(request.lease_id, host_id)
    assert host.id == host_id and len(cloud.requests) == 1
    provider.destroy(host)
    assert provider.find(request.lease_id, host_id) is None


def test_a_long_launch_fits_runpods_fifty_variables(account):
    cloud, client = account(RunPod)
    request = request_for(offers(client, cloud, need())[0], secrets={"LONG": secrets.token_hex(20_000)})
    client().provider("runpod").create(request)
    assert Launch.pop_from(dict(cloud.machines[0].env)) == request.launch


def test_a_refusal_names_the_fields(account):
    cloud, client = account(RunPod)
    request = request_for(offers(client, cloud, need())[0])
    cloud.route = lambda *_: (422, {"detail": "validation failed", "errors": ["gpu.count: too many"]})
    with pytest.raises(ServiceError, match=r"gpu\.count: too many"):
        client().provider("runpod").create(request)


@both
def test_an_unreadable_reply_to_a_create_is_no_proof_that_it_failed(account, kind):
    cloud, client = account(kind)
    cloud.habits, provider = {"garbled-create"}, client().provider(cloud.name)
    request = request_for(offers(client, cloud, need())[0])
    with pytest.raises(TransientError):
        provider.create(request)
    assert provider.find(request.lease_id)


def test_a_pod_whose_gpu_was_taken_is_woken_without_one(account):
    cloud, client = account(RunPod)
    provider, request = client().provider("runpod"), request_for(offers(client, cloud, need())[0])
    host = provider.find(request.lease_id, provider.create(request))
    provider.park(host)
    cloud.habits, started = {"gpu-taken", "no-graphql"}, []
    cloud.machines[0].start = lambda: started.append(True)
    with pytest.raises(ServiceError, match="with no GPU in RunPod's console"):
        provider.wake(host, request)
    cloud.habits = {"gpu-taken"}
    provider.wake(host, request)
    assert started == [True]


def test_bids(account):
    cloud, client = account(Vast)
    provider, offer = client().provider("vast"), offers(client, cloud, need(spot=True))[0]
    assert offer.spot and 1.1 * cloud.floor < offer.usd_per_hour < 0.6 and offer.on_demand_usd_per_hour == 1.1
    request = request_for(offer)
    host_id, provider.pace = provider.create(request), 0
    assert cloud.machines[0].usd_per_hour == pytest.approx(offer.usd_per_hour)
    cloud.outbid(cloud.machines[0])
    host = provider.find(request.lease_id, host_id)
    assert host.state == "held" and "outbid" in host.detail
    cloud.floor = 0.9
    with pytest.raises(NoCapacity):
        provider.create(replace(request, lease_id=new_run_id()))
    assert len(cloud.existing()) == 1


def test_the_bootstrap_and_its_watchdog_fit_vasts_limit():
    assert len(" ".join(bootstrap_command())) < 4096


def test_the_hubs_client_knows_scheduling_timeout():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    [hub] = (wanted for wanted in map(Requirement, listed) if wanted.name == "huggingface-hub")
    assert "2.5.0" not in hub.specifier


@pytest.mark.parametrize(("ahead", "delay"), [(0, 3.2), (600, 0)])
def test_a_slow_reply_is_not_taken_for_a_wrong_clock(account, ahead, delay):
    cloud, client = account(Vast)
    provider, route = client().provider("vast"), cloud.route

    def dated_and_then_slow(*request):
        cloud.headers = {"Date": formatdate(time.time() + ahead, usegmt=True)}
        time.sleep(delay)
        return route(*request)

    cloud.route = dated_and_then_slow
    provider.hosts()
    assert provider.clock_offset() == pytest.approx(ahead, abs=ahead and 3)
