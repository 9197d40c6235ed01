"""Publishing and the Hub as a store: the real client against a stand-in."""

import pytest
from huggingface_hub import ModelCard

from facejob.records.launch import Launch
from facejob.store.backends.hub import HubStore
from tests.rigs.hub import HOST_TOKEN, READ_TOKEN, WRITE_TOKEN, Repo
from tests.rigs.marks import first_only

GATE = ("--gate", "test_accuracy>=0.95")
BUCKET = "hf://buckets/me/runs"


def train(user, accuracy="0.95", *flags, ending="", expect=0):
    user.script(f"""
        for name in "model.safetensors", "optimizer.pt", "faces.png", "train.log":
            write(name, name.encode())
        write("metrics.json", b'{{"test_accuracy": {accuracy}}}')
        {ending}
    """)
    return user.json("run", "train.py", "-p", "note=<b>|x", *flags, expect=expect)


def test_095_publishes_once_privately_and_09499_does_not(user, hub):
    train(user, "0.9499")
    assert (
        "test_accuracy>=0.95 (test_accuracy is 0.9499)" in user("publish", "last", "me/model", *GATE, expect=5).stdout
    )
    train(user)
    assert "would be published" in user("publish", "last", "me/model", *GATE, "--dry-run").stdout and not hub.repos
    commits = {user.json("publish", "last", "me/model", *GATE)["commit"] for _ in range(2)}
    repo = hub.repos["me/model"]
    assert repo.private and commits == set(repo.commits[1:]) and len(repo.commits) == 2
    assert sorted(repo.files) == ["README.md", "metrics.json", "model.safetensors"]
    card = repo.files["README.md"].decode()
    assert "facejob" in ModelCard(card).data.tags and "<b>" not in card
    assert [entry["commit"] for entry in user.json("runs", "receipt", "last")["published"]] == list(commits)
    user("publish", "last", "me/model", *GATE, "--include", "*.png")
    assert repo.files["faces.png"] == b"faces.png"


@pytest.mark.parametrize("accuracy", first_only(["NaN", '"0.99"', "true", "null"]))
def test_a_metric_that_is_no_number_fails(user, hub, accuracy):
    train(user, accuracy)
    user("publish", "last", "me/model", *GATE, expect=5)
    assert not hub.repos


def test_a_failed_run_and_a_missing_gate(user, hub):
    train(user, "0.99", ending="sys.exit(1)", expect=1)
    user("publish", "last", "me/model", "--no-gate", expect=5)
    train(user)
    assert "--no-gate" in user.error("publish", "last", "me/model") and not hub.repos
    hub.repos["me/model"] = Repo(private=False, files={"README.md": b"written by hand"})
    assert "is public" in user("publish", "last", "me/model", "--no-gate").stderr
    assert hub.repos["me/model"].files["README.md"] == b"written by hand"


@pytest.mark.parametrize("trouble", first_only(["429", "cut-upload", "no-sha256"]))
def test_passing_trouble_is_retried(user, hub, trouble):
    hub.trouble = {trouble}
    assert train(user, "0.95", *GATE, "--publish", "me/model")["published"]
    assert hub.repos["me/model"].files["model.safetensors"] == b"model.safetensors"
    assert hub.trouble <= {"no-sha256"}


@pytest.mark.parametrize(
    "trouble",
    first_only([{"drop:metrics.json"}, {"change:model.safetensors"}, {"change:model.safetensors", "no-sha256"}]),
)
def test_a_dropped_or_changed_file_is_caught(user, hub, trouble):
    train(user)
    hub.trouble = set(trouble)
    assert "lacks or has changed" in user.error("publish", "last", "me/model", *GATE, expect=3)
    assert user.json("runs", "receipt", "last")["published"] == []
    user("publish", "last", "me/model", *GATE)


@pytest.mark.slow
def test_a_run_whose_publishing_fails_still_has_its_receipt(user, hub):
    hub.trouble = {"drop:metrics.json"}
    receipt = train(user, "0.95", "--publish", "me/model", *GATE, expect=3)
    assert receipt["status"] == "succeeded" and "lacks or has changed" in receipt["publish_failure"]["error"]


@pytest.mark.quick
def test_a_gitignore_that_would_drop_the_weights(user, hub):
    train(user)
    hub.repos["me/model"] = Repo(True, {".gitignore": b"*.safetensors"})
    assert "would drop model.safetensors" in user.error("publish", "last", "me/model", *GATE, expect=3)
    assert len(hub.repos["me/model"].commits) == 1


@pytest.mark.parametrize("path", first_only(["metrics.json", "model.safetensors"]))
def test_a_tampered_artifact_is_never_published(user, hub, path):
    key = next(file["key"] for file in train(user, "0.95")["artifacts"] if file["path"] == path)
    stored = user.home / "store" / key
    stored.write_bytes(stored.read_bytes().replace(b"0.95", b"0.99").replace(b"model", b"other"))
    assert "SHA-256" in user.error("publish", "last", "me/model", *GATE, expect=3) and not hub.repos


@pytest.mark.parametrize("exists", first_only([False, True]))
def test_a_read_only_token_is_found_before_training(user, hub, exists):
    hub.repos |= {"me/model": Repo(True)} if exists else {}
    user.env["HF_TOKEN"] = READ_TOKEN
    assert "403" in train(user, "1", *GATE, "--publish", "me/model", expect=2)["error"]
    assert not list(user.home.glob("ledger/runs/*"))


def test_wait_publishes_for_a_detached_run_and_a_missed_gate_does_not(user, hub):
    train(user, "0.5", *GATE, "--publish", "me/model", expect=5)
    train(user, "1", *GATE, "--publish", "me/model", "--detach")
    assert not hub.repos["me/model"].files
    assert user.json("runs", "wait", "last")["published"] and hub.repos["me/model"].files


@pytest.mark.long
def test_only_a_hugging_face_account_is_needed(user, hub):
    user.env["FACEJOB_STORE"] = BUCKET
    rent = ("--gpu", "a100", "--yes", "--accept-loss", *GATE, "--publish", "me/model")
    assert "FACEJOB_HOST_HF_TOKEN" in train(user, "1", *rent, expect=2)["error"]
    user.env["FACEJOB_HOST_HF_TOKEN"] = HOST_TOKEN
    hub.machine_env = {"HF_HOME": str(user.folder / "host-cache")}
    receipt = train(user, "1", *rent)
    assert receipt["published"] and hub.buckets["me/runs"].private
    assert WRITE_TOKEN not in Launch.pop_from(dict(hub.machines[0].env)).model_dump_json()
    assert user.elsewhere().files()["optimizer.pt"] == b"optimizer.pt"


@pytest.mark.long
def test_the_hub_as_a_fallback_and_a_public_bucket(user, hub, proxy):
    hub.buckets["me/open"] = Repo(private=False)
    assert "is public" in train(user, "1", "--store", "hf://buckets/me/open", expect=2)["error"]
    proxy.rule = lambda request: "403" if "/files/" in request.path else None
    assert train(user, "1", "--fallback-store", BUCKET)["store"] == BUCKET
    assert user.files()["model.safetensors"] == b"model.safetensors"


@pytest.mark.long
def test_a_busy_run_stays_within_the_rate_limit(user, hub, tmp_path):
    """With the store's clock running 50 times as fast, six seconds stand for the Hub's five-minute window."""
    (tmp_path / "sitecustomize.py").write_text(
        f"import sys\nif sys.argv[:1] != ['-c'] and 'train.py' not in sys.orig_argv[1:2]:\n"
        f"    from facejob.store.backends.hub import HubStore; HubStore.pace = {HubStore.pace / 50}\n"
    )
    user.env["PYTHONPATH"] = str(tmp_path)
    user.script("""
        for step in range(400):
            print(step); write("tmp", b"%d" % step); os.rename("tmp", "last.pt"); time.sleep(0.05)
            open("metrics.jsonl", "a").write('{"loss": 1}\\n')
    """)
    user("run", "train.py", "--store", BUCKET)
    times = [at for at, *_ in hub.api_calls]
    assert max(sum(start <= at < start + 6 for at in times) for start in times) < 500 and len(times) > 100


def test_weights_of_an_earlier_model_that_a_loader_would_prefer_are_removed(user, hub):
    hub.repos["me/model"] = Repo(True, {"model.safetensors": b"old", "notes.txt": b"mine"})
    user.script("os.mkdir('out'); write('out/config.json', b'{}'); write('out/pytorch_model.bin', b'new')")
    user("run", "train.py", "--publish", "me/model", "--no-gate")
    assert sorted(hub.repos["me/model"].files) == ["README.md", "config.json", "notes.txt", "pytorch_model.bin"]
