"""`doctor --live`."""

import pytest

from tests.rigs.clouds import ACCOUNT_KEY
from tests.rigs.renting import ours

pytestmark = pytest.mark.slow


@pytest.mark.long
def test_it_asks_first_then_proves_each_step_and_leaves_nothing(user, cloud, s3, prefix):
    assert "--yes" in user.error("doctor", "--live", cloud.name) and not ours(cloud)
    checks = user.json("doctor", "--live", cloud.name, "--yes")
    steps = ["set-up", "rent", "park", "recover", "self-release", "GPU", "upload", "clean-up"]
    assert [(check["name"], check["outcome"]) for check in checks] == [(step, "ok") for step in steps], checks
    assert ACCOUNT_KEY not in str(checks) and prefix not in str(checks)
    assert len(cloud.existing()) == 3 and not s3.keys(f"{prefix}/runs") and cloud.meter() < 0.05


@pytest.mark.long
def test_on_a_provider_that_cannot_park(user, hub, s3, prefix):
    user.env["FACEJOB_STORE"] = s3.url(prefix)
    assert "self-release" in user("doctor", "--live", "hf", "--yes").stdout and not hub.billing()
