"""One real Kubernetes node, in namespaces of its own. It needs root.

`python -m tests.rigs.cluster FOLDER` is its first process. Commands join it through `nsenter`.
"""

import ctypes
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.rigs import engine as engines
from tests.rigs import s3
from tests.rigs.namespaces import adopt_orphans, descendants_with, first_process
from tests.rigs.processes import Missing, listens, program, until
from tests.rigs.user import User

NODE_IP, SERVER, TOKEN = "10.77.0.1", "https://127.0.0.1:6443", "token-for-tests"
_PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kubectl", "containerd")


@dataclass
class Cluster:
    folder: Path
    enter: list
    """Put it before a command to run that in the node's network."""
    endpoint: str
    """Of an S3 server in that network."""
    image: str

    def admit(self, user, prefix):
        """The user's commands then run in the node's network, and send their jobs to it."""
        user.wrapper = self.enter
        user.env |= {
            "KUBECONFIG": str(self.folder / "kubeconfig"),
            "FACEJOB_ON": "kubernetes",
            "FACEJOB_BASE_IMAGE": self.image,
            "FACEJOB_DOCKER_NETWORK": "host",
            "FACEJOB_STORE": f"s3://bucket/{prefix}?endpoint={self.endpoint}",
            "PYTHONWARNINGS": "ignore",
            "PATH": f"{user.env['PATH']}:{os.path.dirname(program('kubectl'))}",
        }
        return user

    def in_its_network(self, work):
        """On a thread of its own, since each thread has a network."""

        def join_and_work():
            with open(f"/proc/{self.enter[2]}/ns/net") as network:
                assert not ctypes.CDLL(None).setns(network.fileno(), 0)
            return work()

        with ThreadPoolExecutor(1) as pool:
            return pool.submit(join_and_work).result()

    def processes_of(self, rank):
        return descendants_with(psutil.Process(int(self.enter[2])), "FACEJOB_NODE_RANK", str(rank))

    def kubectl(self, *arguments):
        command = [*self.enter, program("kubectl"), "--kubeconfig", self.folder / "kubeconfig", *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    @contextmanager
    def store_paused(self):
        [server] = [child for child in psutil.Process(int(self.enter[2])).children() if child.name() == "minio"]
        server.suspend()
        try:
            yield
        finally:
            server.resume()


@contextmanager
def cluster(folder, lent=()):
    """The node has no network, so its base image has the agent's packages already. Pods see the `lent` folders."""
    for name in (*_PROGRAMS, "ctr", "minio", "ip"):
        program(name)
    if os.getuid() != 0:
        raise Missing("a Kubernetes node needs root")
    builder = User(folder / "builder", **engines.ENV)
    builder.write("train.py", "")
    image = builder.json("image", "build", "train.py")["image"]
    container = json.loads(subprocess.check_output([program("ctr"), "oci", "spec"]))
    container["mounts"] += [{"source": p, "destination": p, "type": "bind", "options": ["rbind", "ro"]} for p in lent]
    (folder / "container.json").write_text(json.dumps(container))
    subprocess.run(
        ["docker", "build", "-q", "-t", "facejob/sandbox:1", "-"],
        input=f'FROM {image}\nCMD ["sleep", "infinity"]'.encode(),
        check=True,
        capture_output=True,
    )
    subprocess.run(["docker", "save", "-o", folder / "images.tar", image, "facejob/sandbox:1"], check=True)
    with first_process(__name__, folder) as first:
        yield Cluster(folder, ["nsenter", "-t", str(first.pid), "-n"], (folder / "ready").read_text(), image)


def _isolate(folder):
    script = f"""
        mount --make-rprivate / && mount -t tmpfs tmpfs /run && mount -t tmpfs tmpfs /var/log
        mount -t tmpfs tmpfs /var/lib && mkdir /var/lib/node && mount --make-rshared /
        ip link set lo up && ip link add node type veth peer name peer && ip addr add {NODE_IP}/24 dev node
        ip link set node up && ip link set peer up && ip route add default dev node
        cd {folder} && openssl genrsa -out accounts.key 2048
    """
    subprocess.run(["sh", "-ec", script], check=True, env={"PATH": os.environ["PATH"] + ":/usr/sbin"})
    # The kubelet insists on these values. It sees them only in here.
    for name, value in ("kernel/panic", 10), ("kernel/panic_on_oops", 1), ("vm/overcommit_memory", 1):
        (file := folder / name.replace("/", ".")).write_text(f"{value}\n")
        subprocess.run(["mount", "--bind", file, f"/proc/sys/{name}"], check=True)


def _write_configs(folder):
    kubeconfig = {
        "clusters": [{"name": "test", "cluster": {"server": SERVER, "insecure-skip-tls-verify": True}}],
        "users": [{"name": "test", "user": {"token": TOKEN}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    kubelet = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        # Only this node's own network can reach it.
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "makeIPTablesUtilChains": False,
        "failSwapOn": False,
        "featureGates": {"KubeletInUserNamespace": True},
        "evictionHard": {"memory.available": "1Mi"},
        "imageGCHighThresholdPercent": 100,
    }
    (folder / "cni").mkdir()
    files = {
        "kubeconfig": json.dumps(kubeconfig),
        "kubelet.json": json.dumps(kubelet),
        "tokens.csv": f"{TOKEN},admin,admin,system:masters\n",
        "cni/lo.conflist": json.dumps({"cniVersion": "0.3.1", "name": "lo", "plugins": [{"type": "loopback"}]}),
        "containerd.toml": f"""version = 2
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "docker.io/facejob/sandbox:1"
            restrict_oom_score_adj = true
            disable_apparmor = true
            cni = {{bin_dir = "/usr/lib/cni", conf_dir = "{folder}/cni"}}
            [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
            runtime_type = "io.containerd.runc.v2"
            base_runtime_spec = "{folder}/container.json"
        """,
    }
    for name, text in files.items():
        (folder / name).write_text(text)


def _run_node(folder):
    def start(name, flags):
        log = (folder / f"{name}.log").open("w")
        subprocess.Popen([program(name), *flags.split()], cwd=folder, stdout=log, stderr=log)

    def kubectl(arguments, text=""):
        command = [program("kubectl"), "--kubeconfig", folder / "kubeconfig", *arguments.split()]
        return subprocess.run(command, input=text, capture_output=True, text=True)

    _isolate(folder)
    _write_configs(folder)
    start("etcd", "--data-dir /var/lib/node/etcd --unsafe-no-fsync")
    start("containerd", "--config containerd.toml")
    start(
        "kube-apiserver",
        "--etcd-servers http://127.0.0.1:2379 --cert-dir certs --token-auth-file tokens.csv --bind-address 127.0.0.1 "
        f"--advertise-address {NODE_IP} --endpoint-reconciler-type none --service-account-issuer test "
        "--service-account-key-file accounts.key --service-account-signing-key-file accounts.key "
        "--service-cluster-ip-range 10.78.0.0/24 --kubelet-preferred-address-types InternalIP",
    )
    until(lambda: os.path.exists("/run/containerd/containerd.sock"))
    subprocess.run([program("ctr"), "-n", "k8s.io", "images", "import", folder / "images.tar"], check=True)
    until(lambda: listens(6443) and kubectl("get --raw /readyz").returncode == 0, 120, 0.5)
    common = "--kubeconfig kubeconfig --leader-elect=false --secure-port 0"
    start("kube-controller-manager", common)
    start("kube-scheduler", common)
    start("kubelet", f"--config kubelet.json --kubeconfig kubeconfig --node-ip {NODE_IP} --hostname-override node")
    spec = {"capacity": {"storage": "100Gi"}, "accessModes": ["ReadWriteOnce"]}
    shared = {"accessModes": ["ReadWriteMany"], "storageClassName": "shared"}
    volumes = [
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": f"disk-{n}"}}
        | {
            "spec": spec
            | (shared if n < 4 else {})
            | {"hostPath": {"path": f"{folder}/disk-{n}", "type": "DirectoryOrCreate"}}
        }
        for n in range(20)
    ]
    kubectl("create -f -", json.dumps({"apiVersion": "v1", "kind": "List", "items": volumes})).check_returncode()
    with s3.minio(folder / "minio") as server:
        until(lambda: " Ready" in kubectl("get nodes").stdout and not kubectl("get sa default").returncode, 120, 0.5)
        (folder / "starting").write_text(server.endpoint)
        (folder / "starting").rename(folder / "ready")
        adopt_orphans()


if __name__ == "__main__":
    _run_node(Path(sys.argv[1]))
