"""`shell` and `forward` on the stand-ins, with OpenSSH's client."""

import pytest

from tests.providers.shell_checks import check_shell_after_a_failure, check_shell_and_forward
from tests.rigs.clouds import RunPod, Vast
from tests.rigs.engine import sshd

pytestmark = pytest.mark.slow
RENT = ("--gpu", "a100", "--yes")


@pytest.mark.parametrize("kind", [RunPod, Vast])
@pytest.mark.long
def test_through_the_agents_own_server(user, s3, prefix, tmp_path, kind):
    with kind(tmp_path) as cloud:
        user.env |= cloud.env | {"FACEJOB_STORE": s3.url(prefix)}
        check_shell_and_forward(user, *RENT)
        assert cloud.violations == [] and not cloud.billing()


@pytest.mark.long
def test_on_a_kept_host_after_its_job_has_failed(user, s3, prefix, tmp_path):
    with RunPod(tmp_path) as cloud:
        user.env |= cloud.env | {"FACEJOB_STORE": s3.url(prefix)}
        check_shell_after_a_failure(user, *RENT)


@pytest.mark.long
def test_through_the_hubs_gateway(user, hub, s3, prefix, tmp_path):
    with sshd(tmp_path) as (hub.ssh_url, env):
        (tmp_path / ".bashrc").write_text(f"cd {hub.folder}/*/disk/run")  # The gateway leads into the job.
        user.env |= env | {"FACEJOB_STORE": s3.url(prefix), "FACEJOB_PROVIDER_POLL": "0.2s"}
        check_shell_and_forward(user, *RENT, "--on", "hf", "--accept-loss")
