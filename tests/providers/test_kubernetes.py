"""On a real node."""

import json
import signal

import pytest

from tests.providers.shell_checks import check_shell_and_forward
from tests.rigs.cluster import cluster as start_cluster
from tests.rigs.processes import until

pytestmark = pytest.mark.xdist_group("kubernetes")


@pytest.fixture(scope="module")
def cluster(engine, tmp_path_factory):
    with start_cluster(tmp_path_factory.mktemp("node")) as node:
        yield node


@pytest.fixture
def member(user, cluster, prefix):
    yield cluster.admit(user, prefix)
    assert cluster.kubectl("get", "jobs,secrets,pvc", "-o", "name") == ""


@pytest.mark.long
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
        assert os.environ["PATH"].endswith(":/usr/local/nvidia/bin") and "nvidia/lib64" in os.environ["LD_LIBRARY_PATH"]
        write("model.pt", open("last.pt", "rb").read() + b" and resumed")
    """)
    process = member.start("run", "train.py", "--output", "model.pt", "--timeout", "5m", "--json")
    assert any(line == b"training\n" for line in iter(process.stderr.readline, b""))
    pod = json.loads(cluster.kubectl("get", "pods", "-o", "json"))["items"][0]["spec"]
    assert pod["terminationGracePeriodSeconds"] > 300 and pod["activeDeadlineSeconds"] > 300 and "AWS" not in str(pod)
    cluster.kubectl("delete", "pods", "--all", "--wait=false")
    assert json.loads(member.finish(process).stdout)["teardown"] == "confirmed"
    assert member.files()["model.pt"] == b"saved and resumed"


@pytest.mark.long
def test_held_outputs_outlive_the_pod(member, cluster, prefix):
    member.script("print('training'); time.sleep(4); write('model.pt', b'w')")
    process = member.start("run", "train.py", "--hold", "0", "--store", member.env["FACEJOB_STORE"] + "&timeout=1")
    assert process.stdout.readline() == b"training\n"
    with cluster.store_paused():
        until(lambda: "Failed" in cluster.kubectl("get", "jobs"), 100, 1)
        cluster.kubectl("delete", "pods", "--all")
    member.finish(process, expect=None)
    assert member.json("recover", "last")["status"] == "succeeded" and member.files() == {"model.pt": b"w"}


@pytest.mark.parametrize("storage_class", ["shared", ""])
@pytest.mark.long
def test_two_nodes_go_on_together_after_a_pod_is_deleted(member, cluster, storage_class):
    member.env["FACEJOB_KUBERNETES_SHARED_STORAGE_CLASS"] = storage_class
    member.script("""
        rank = os.environ["FACEJOB_NODE_RANK"]
        if os.environ.get("FACEJOB_RESUMED"):
            print("found", sorted(os.listdir("ckpt"))); write("host.txt", rank.encode()); sys.exit()
        os.makedirs("ckpt", exist_ok=True); write(f"ckpt/rank{rank}.pt", b"w")
        time.sleep(3); print("saved on", rank); time.sleep(200)
    """)
    process = member.start("run", "train.py", "--nodes", 2, "--cpus", 1, "--json")
    assert any(b"saved on 1" in line for line in iter(process.stderr.readline, b""))
    assert "Indexed" in cluster.kubectl("get", "jobs", "-o", "yaml")
    cluster.kubectl("delete", cluster.kubectl("get", "pods", "-o", "name").split()[-1], "--wait=false")
    assert member.finish(process).stderr.count("found ['rank0.pt', 'rank1.pt']") == 2
    files = member.files()
    assert storage_class or (files["host.txt"], files["host.node1.txt"]) == (b"0", b"1")


@pytest.mark.long
def test_a_restricted_namespace_gets_a_pod_that_it_accepts_or_says_why_not(member, cluster):
    cluster.kubectl("create", "namespace", "strict")
    cluster.kubectl("label", "namespace", "strict", "pod-security.kubernetes.io/enforce=restricted")
    member.env |= {"FACEJOB_KUBERNETES_NAMESPACE": "strict", "FACEJOB_KUBERNETES_NODE_SELECTOR": "pool=none"}
    member.script("")
    assert "hostNetwork=true" in member.error("run", "train.py")

    del member.env["FACEJOB_DOCKER_NETWORK"]
    member.env["FACEJOB_KUBERNETES_TOLERATIONS"] = "team=faces:NoSchedule"
    process = member.start("run", "train.py", "--gpu", "any")
    [pod] = until(lambda: json.loads(cluster.kubectl("get", "pods", "-n", "strict", "-o", "json"))["items"], pause=1)
    assert {"nvidia.com/gpu", "team"} <= {toleration["key"] for toleration in pod["spec"]["tolerations"]}
    assert pod["spec"]["nodeSelector"] == {"pool": "none"} and pod["spec"]["securityContext"]["runAsNonRoot"]
    process.send_signal(signal.SIGINT)
    member.finish(process, expect=1)


@pytest.mark.long
def test_a_shell_and_a_port(member, cluster):
    cluster.in_its_network(lambda: check_shell_and_forward(member))
