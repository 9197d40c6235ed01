import pytest

from tests.rigs.clouds import RunPod, Vast
from tests.rigs.s3 import FaultyProxy


@pytest.fixture(params=[RunPod, pytest.param(Vast, marks=pytest.mark.long)])
def cloud(request, user, s3, prefix, tmp_path):
    with request.param(tmp_path) as stand_in, FaultyProxy(s3) as stand_in.store:
        user.env |= stand_in.env | {"FACEJOB_STORE": s3.url(prefix, through=stand_in.store)}
        user.script("write('model.pt', b'w')")
        stand_in.machine_env = {"SIGNALS": str(user.signals)}
        stand_in.add_strangers(3)
        yield stand_in
        assert stand_in.violations == []
        assert sum(machine.name.startswith("somebody") for machine in stand_in.existing()) == 3
