"""Fixtures for the real parts. A missing part skips its tests, or fails them under FACEJOB_TEST_STRICT."""

import os
import secrets
import signal
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

from tests.rigs import engine as engines
from tests.rigs import s3 as servers
from tests.rigs.hub import Hub
from tests.rigs.processes import Missing
from tests.rigs.slurm import slurm_cluster
from tests.rigs.user import User

settings.register_profile("quick", derandomize=True, database=None, deadline=None, max_examples=100)
settings.load_profile("quick")
# A shell's background job ignores Ctrl-C, and the commands that we start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
if not os.environ.get("FACEJOB_TEST_LIVE"):
    os.environ.update(servers.ENV)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.excinfo and call.excinfo.errisinstance(Missing) and not os.environ.get("FACEJOB_TEST_STRICT"):
        report.outcome, report.longrepr = "skipped", (str(item.path), 0, str(call.excinfo.value))
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        starts_commands = "user" in item.fixturenames and not item.get_closest_marker("quick")
        has_a_rig = {"engine", "cluster", "slurm"} & {*item.fixturenames}
        if starts_commands or has_a_rig or item.path.parent.name == "jobs" or item.get_closest_marker("long"):
            item.add_marker(pytest.mark.slow)


@pytest.fixture
def user(tmp_path):
    person = User(tmp_path / "user")
    yield person
    person.clean_up()


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with servers.minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture(scope="session")
def s3(request, tmp_path_factory):
    """MinIO if it is installed, or else moto."""
    with ExitStack() as stack:
        try:
            yield request.getfixturevalue("minio")
        except Missing:
            if os.environ.get("FACEJOB_TEST_STRICT"):
                raise
            yield stack.enter_context(servers.moto(tmp_path_factory.mktemp("moto")))


@pytest.fixture
def prefix():
    return secrets.token_hex(4)


@pytest.fixture
def proxy(s3, user, prefix):
    """The user's store is S3 behind it."""
    with servers.FaultyProxy(s3) as faulty:
        user.env["FACEJOB_STORE"] = s3.url(prefix, through=faulty) + "&timeout=3"
        yield faulty


@pytest.fixture(scope="session")
def engine():
    """With the base image and the agent's layers built."""
    client = engines.engine_with_base()
    with engines.one_at_a_time("agent"), tempfile.TemporaryDirectory() as folder:
        builder = User(folder, **engines.ENV)
        builder.write("train.py", "")
        builder("image", "build", "train.py")
    return client


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    with slurm_cluster(tmp_path_factory.mktemp("slurm")) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    with engines.registry(tmp_path_factory.mktemp("registry")) as server:
        yield server


@pytest.fixture(params=["local", pytest.param("docker", marks=pytest.mark.long)])
def on(request, user):
    """The user's runs go to each provider on this machine in turn."""
    user.env["FACEJOB_ON"] = request.param
    if request.param == "docker":
        request.getfixturevalue("engine")
        user.env |= engines.ENV
    return request.param


@pytest.fixture
def hub(user, tmp_path):
    (tmp_path / "hub").mkdir()
    with Hub(tmp_path / "hub") as server:
        user.env |= server.env
        yield server


@pytest.fixture(scope="session")
def real_data():
    """The folder of real image sets, which are not ours to include."""
    if not os.environ.get("FACEJOB_TEST_DATA"):
        pytest.skip("FACEJOB_TEST_DATA is not set")
    return Path(os.environ["FACEJOB_TEST_DATA"]).resolve()
