"""On a real node."""

import json

import pytest

from tests.rigs import engine as engines
from tests.rigs.cluster import cluster as start_cluster
from tests.rigs.processes import until
from tests.rigs.user import User

pytestmark = pytest.mark.xdist_group("kubernetes")


@pytest.fixture(scope="module")
def cluster(engine, tmp_path_factory):
    """The node has no network, so its base image is one that has the agent's packages already."""
    builder = User(tmp_path_factory.mktemp("builder"), **engines.ENV)
    builder.write("train.py", "")
    image = builder.json("image", "build", "train.py")["image"]
    with start_cluster(tmp_path_factory.mktemp("node"), image) as node:
        node.image = image
        yield node


@pytest.fixture
def member(user, cluster, prefix):
    user.wrapper = cluster.enter
    user.env |= {
        "KUBECONFIG": str(cluster.folder / "kubeconfig"),
        "FACEJOB_ON": "kubernetes",
        "FACEJOB_BASE_IMAGE": cluster.image,
        "FACEJOB_DOCKER_NETWORK": "host",
        "FACEJOB_STORE": f"s3://bucket/{prefix}?endpoint={cluster.endpoint}",
        "PYTHONWARNINGS": "ignore",
    }
    yield user
    assert cluster.kubectl("get", "jobs,secrets,pvc", "-o", "name") == ""


def test_a_sweep_goes_on_without_the_command(member, cluster):
    member.write("data/offset", "10")
    member.script("""
        started = time.time(); time.sleep(2)
        value = json.loads(os.environ["FACEJOB_PARAMS"])["n"] + int(open("data/offset").read())
        json.dump({"value": value, "started": started, "ended": time.time()}, open("metrics.json", "w"))
    """)
    sweep = ("sweep", "train.py", "--grid", "n=1,2,3", "--input", "data=data", "--max-parallel", "2")
    process = member.start(*sweep)
    assert any(b"has the whole sweep" in line for line in iter(process.stderr.readline, b""))
    process.kill()
    until(lambda: cluster.kubectl("get", "jobs").count("Complete") == 3, 150, 1)
    runs = [run["metrics"] for run in member.json(*sweep)["runs"]]
    assert [run["value"] for run in runs] == [11, 12, 13] and len(member.json("runs", "list")) == 3
    assert max(run["started"] for run in runs) > min(run["ended"] for run in runs), "three ran at once"


def test_a_deleted_pod_keeps_its_checkpoint_and_resumes(member, cluster):
    member.script("""
        if not os.path.exists("last.pt"):
            signal.signal(15, lambda *_: (write("tmp", b"saved"), os.rename("tmp", "last.pt"), sys.exit(143)))
            print("training"); time.sleep(200)
        write("model.pt", open("last.pt", "rb").read() + b" and resumed")
    """)
    process = member.start("run", "train.py", "--output", "model.pt", "--timeout", "5m", "--json")
    assert any(line == b"training\n" for line in iter(process.stderr.readline, b""))
    pod = json.loads(cluster.kubectl("get", "pods", "-o", "json"))["items"][0]["spec"]
    assert pod["terminationGracePeriodSeconds"] > 300 and pod["activeDeadlineSeconds"] > 300 and "AWS" not in str(pod)
    cluster.kubectl("delete", "pods", "--all", "--wait=false")
    assert json.loads(member.finish(process).stdout)["teardown"] == "confirmed"
    assert member.files()["model.pt"] == b"saved and resumed"


def test_held_outputs_outlive_the_pod(member, cluster, prefix):
    member.script("print('training'); time.sleep(4); write('model.pt', b'w')")
    process = member.start("run", "train.py", "--hold", "0", "--store", member.env["FACEJOB_STORE"] + "&timeout=1")
    assert process.stdout.readline() == b"training\n"
    with cluster.store_paused():
        until(lambda: "Failed" in cluster.kubectl("get", "jobs"), 100, 1)
        cluster.kubectl("delete", "pods", "--all")
    member.finish(process, expect=None)
    assert member.json("recover", "last")["status"] == "succeeded" and member.files() == {"model.pt": b"w"}
