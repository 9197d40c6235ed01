"""A host's credentials, where the store gives an hour at most, as AWS does for SSO and default roles."""

import json
import re
import time
from datetime import UTC, datetime
from urllib.parse import parse_qs

import pytest
from botocore.awsrequest import AWSResponse
from botocore.handlers import BUILTIN_HANDLERS

from facejob.base.settings import load_settings
from facejob.store.backends.s3 import S3Store
from tests.rigs.processes import until
from tests.rigs.renting import RUN, kill_with_guard, only_runpod, ours


def give_short_credentials(proxy, seconds):
    """An hour passes in that many seconds."""
    expiries, forward = {}, proxy._forward

    def with_earlier_expiry(request, fault):
        status, headers, body = forward(request, fault)
        if key := re.search(rb"<AccessKeyId>(\w+)", body):
            expiries[key[1].decode()] = end = int(time.time() + seconds)
            stamp = datetime.fromtimestamp(end, UTC).strftime("<Expiration>%Y-%m-%dT%H:%M:%SZ").encode()
            body = re.sub(rb"<Expiration>[^<]+", stamp, body)
        return status, {name: value for name, value in headers.items() if name.lower() != "content-length"}, body

    def rule(request):
        if request.path == "/":
            return "403" if int(parse_qs(request.body.decode())["DurationSeconds"][0]) > 3600 else None
        signed = request.headers.get("Authorization", "")
        return "403" if any(key in signed and time.time() > end for key, end in list(expiries.items())) else None

    proxy._forward, proxy.rule = with_earlier_expiry, rule


@only_runpod
def test_the_quote_says_that_this_machine_must_stay_on(minio, user, cloud):
    give_short_credentials(cloud.store, 3600)
    [note] = user.json(*RUN, "--dry-run")["notes"]
    assert "must stay on" in note and re.search("--timeout 3[89]m", note) and "FACEJOB_HOST_ACCESS_KEY_ID" in note


@only_runpod
@pytest.mark.long
def test_they_are_renewed_after_the_command_is_killed_and_outlive_a_restart(minio, user, cloud):
    give_short_credentials(cloud.store, 20)
    user.script("tell('ready'); wait_for('go'); write('model.pt', b'w'); tell('written'); time.sleep(100)")
    process = user.start(*RUN)
    user.wait_for("ready")
    process.kill()
    until(lambda: time.time() > ours(cloud)[0].created_at + 21)
    user.tell("go")
    user.wait_for("written")
    ours(cloud)[0].crash()
    assert "was stopped while" in user.json("runs", "wait", "last", expect=1)["reason"]
    assert user.files() == {"model.pt": b"w"}


@only_runpod
@pytest.mark.long
def test_cells_that_wait_their_turn_on_a_shared_host_get_fresh_ones(minio, user, cloud):
    give_short_credentials(cloud.store, 30)
    user.script("tell(sys.argv[1]); wait_for('go'); write('model.pt', sys.argv[1].encode())")
    process = user.start("sweep", *RUN[1:], "--grid", "n=a,b", "--max-parallel", 1, "--", "{n}")
    user.wait_for("a")
    process.kill()
    until(lambda: time.time() > ours(cloud)[0].created_at + 31)
    user.tell("go")
    until(lambda: not cloud.billing())
    runs = user.json("runs", "list")
    assert sorted(user.files(run["run_id"])["model.pt"] for run in runs) == [b"a", b"b"] and len(ours(cloud)) == 1


@only_runpod
@pytest.mark.long
def test_with_no_renewal_the_job_is_stopped_in_time_to_save(minio, user, cloud):
    give_short_credentials(cloud.store, 20)
    user.script("signal.signal(15, lambda *_: (write('last.pt', b'w'), sys.exit())); tell('ready'); time.sleep(100)")
    process = user.start(*RUN)
    user.wait_for("ready")
    kill_with_guard(user, process)
    until(lambda: not cloud.billing())
    assert "were not renewed" in user.json("runs", "wait", "last", expect=1)["reason"]
    assert user.files() == {"last.pt": b"w"}


@only_runpod
@pytest.mark.long
def test_recover_makes_do_with_an_hour(minio, user, cloud):
    cloud.store.rule = lambda request: "403" if "/files/" in request.path or "/packs/" in request.path else None
    user(*RUN, "--hold", "0", expect=4)
    give_short_credentials(cloud.store, 3600)
    cloud.habits = {"gpu-taken"}
    assert user.json("recover", "last")["status"] == "succeeded"


@only_runpod
def test_a_link_that_the_store_refuses_is_found_before_renting(user, cloud):
    cloud.store.rule = lambda request: "403" if "X-Amz-Signature" in request.path else None
    assert "could not fetch its agent" in user.error(*RUN) and not ours(cloud)


@only_runpod
@pytest.mark.long
def test_an_input_that_the_hosts_credentials_cannot_decrypt_is_found_before_renting(minio, user, cloud, s3, prefix):
    s3.write(f"{prefix}-data/set", b"under a customer's key")
    cloud.store.rule = lambda r: "403" if "-data/set" in r.path and "X-Amz-Security-Token" in r.headers else None
    source = s3.url(f"{prefix}-data/set", through=cloud.store)
    assert "AccessDenied" in user.error(*RUN, "--input", f"data={source}") and not ours(cloud)


def test_an_sso_session_assumes_its_own_role_for_an_hour_with_the_use_of_kms(monkeypatch):
    """No request leaves the process: each is answered before it is sent."""
    asked = []

    def like_sts(request, **_):
        asked.append(form := {name: value[0] for name, value in parse_qs(request.body).items()})
        status, action = 200, form["Action"]
        inner = "<Arn>arn:aws:sts::123456789012:assumed-role/AWSReservedSSO_Lab_0f/me</Arn>"
        if action == "AssumeRole":
            keys = "".join(f"<{name}>x</{name}>" for name in ("AccessKeyId", "SecretAccessKey", "SessionToken"))
            inner = f"<Credentials>{keys}<Expiration>2040-01-01T00:00:00Z</Expiration></Credentials>"
        text = f"<{action}Response><{action}Result>{inner}</{action}Result></{action}Response>"
        if action == "GetFederationToken" or int(form.get("DurationSeconds", 0)) > 3600:
            status, text = 400, "<ErrorResponse><Error><Code>ValidationError</Code></Error></ErrorResponse>"
        return AWSResponse(request.url, status, {}, type("Body", (), {"stream": lambda _: [text.encode()]})())

    monkeypatch.setattr("botocore.handlers.BUILTIN_HANDLERS", [*BUILTIN_HANDLERS, ("before-send", like_sts)])
    monkeypatch.setenv("AWS_SESSION_TOKEN", "of a session")
    store = S3Store("s3://models/team")
    assert store.host_credentials(load_settings(), writes="runs/a/", reads=[], seconds=5000).token == "x"
    assert asked[-1]["RoleArn"].endswith(":role/aws-reserved/sso.amazonaws.com/AWSReservedSSO_Lab_0f")
    kms = json.loads(asked[-1]["Policy"])["Statement"][-1]
    assert kms["Action"] == ["kms:Decrypt", "kms:GenerateDataKey"] and "kms:ViaService" in str(kms["Condition"])
