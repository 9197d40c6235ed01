"""docker/compose.yaml. No image can be counted on here, so its command runs on the installed MinIO."""

import os
import re
import shlex

import pytest
import yaml

from tests.rigs.processes import ROOT, free_port, program, serving

TEXT = (ROOT / "docker/compose.yaml").read_text()
SERVICE = yaml.safe_load(TEXT)["services"]["s3"]


def test_minio_comes_from_where_it_is_still_kept():
    assert re.fullmatch(r"quay\.io/minio/minio:RELEASE\.\S+", SERVICE["image"])


@pytest.mark.slow
def test_the_settings_in_its_header_store_a_run(user, tmp_path):
    port, (*shell, command) = free_port(), SERVICE["entrypoint"]
    command = f"{command.replace('/data', str(tmp_path / 'data'))} --address 127.0.0.1:{port}"
    exported = shlex.split(" ".join(re.findall(r"export (.*)", TEXT.replace(":9000", f":{port}"))))
    user.env |= dict(word.split("=", 1) for word in exported)
    user.script("write('model.pt', b'w')")
    path = f"{os.path.dirname(program('minio'))}:{os.defpath}"
    with serving(
        [*shell, command], port, tmp_path / "log", SERVICE["environment"] | {"PATH": path, "MINIO_BROWSER": "off"}
    ):
        assert user.json("run", "train.py")["store"].startswith("s3://runs")
        assert user.files() == {"model.pt": b"w"}
