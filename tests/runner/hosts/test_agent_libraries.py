"""A plain base image gets the agent's libraries from the store, in a real container."""

import pytest

from tests.rigs import engine as engines
from tests.rigs.clouds import RunPod
from tests.rigs.renting import RUN


@pytest.mark.long
def test_a_host_needs_no_index_for_its_agent_and_a_changed_archive_is_not_used(user, engine, minio, prefix, tmp_path):
    user.script("write('had-uv', str(os.path.exists('/opt/facejob/bin/uv')).encode())")
    with RunPod(tmp_path, engine) as cloud:
        user.env |= engines.ENV | cloud.env | {"FACEJOB_STORE": minio.url(prefix), "FACEJOB_AGENT_LIBRARIES": "store"}
        user(*RUN)
        assert user.files() == {"had-uv": b"False"}
        [key] = minio.keys(f"{prefix}/agent/")
        minio.write(key, minio.read(key)[::-1])
        user(*RUN)
        assert user.files() == {"had-uv": b"True"}
