import hashlib
import json
import zipfile

import pytest

from tests.rigs.clouds import RunPod
from tests.rigs.hub import Repo
from tests.rigs.processes import HttpServer

LIST_INPUTS = """
    import glob
    found = {path: open(path).read() for path in glob.glob("**", recursive=True) if os.path.isfile(path)}
    json.dump({path: text for path, text in found.items() if path != "train.py"}, open("metrics.json", "w"))
"""


class Web(HttpServer):
    def handle(self, request):
        request.reply(200 if "token=signed" in request.path else 404, b"web")


def test_every_kind_of_input(user, s3, prefix, hub):
    user.script("write('model.pt', b'earlier'); write('other', b'x')")
    earlier = user.json("run", "train.py")["run_id"]
    s3.write(f"{prefix}/set/a/b", b"s3 folder")
    s3.write(f"{prefix}/set-2", b"s3 object")
    hub.repos["me/set"] = Repo(True, {"train/x": b"hub", "test/x": b"unwanted"})
    with zipfile.ZipFile(user.folder / "zipped.zip", "w") as archive:
        archive.writestr("zipped/z", "zip")
    user.script(LIST_INPUTS)
    with Web() as web:
        sources = {
            "one": s3.url(f"{prefix}/set"),
            "two": s3.url(f"{prefix}/set-2"),
            "hub": "hf://datasets/me/set@main/train",
            "web": f"{web.url}/file?token=signed#sha256={hashlib.sha256(b'web').hexdigest()}",
            "zip": user.folder / "zipped.zip",
            "init": f"run:{earlier[:5]}/model.pt",
        }
        flags = [word for item in sources.items() for word in ("--input", "{}={}".format(*item))]
        receipt = user.json("run", "train.py", *flags, "--store", s3.url(f"{prefix}/store"))
        wrong = f"web={web.url}/file?token=signed#sha256={'0' * 64}"
        assert "has the SHA-256" in user.json("run", "train.py", "--input", wrong, expect=1)["reason"]
        assert "404" in user.error("run", "train.py", "--input", wrong.replace("signed", "stale"))
        assert "needs its SHA-256" in user.error("run", "train.py", "--input", f"web={web.url}/file")
    assert receipt["metrics"] == {
        "one/a/b": "s3 folder",
        "two": "s3 object",
        "hub/x": "hub",
        "web": "web",
        "zip/z": "zip",
        "init": "earlier",
    }
    assert all(given["digest"] for given in receipt["inputs"]) and "signed" not in json.dumps(receipt)
    assert [file["path"] for file in receipt["artifacts"]] == ["metrics.json"]


@pytest.mark.long
def test_a_rented_host_gets_inputs_uploaded_once_and_read_only(user, s3, prefix, tmp_path):
    for number in range(40):
        user.write(f"data/{number}", str(number))
    s3.write(f"{prefix}-own/weights", b"s3")
    user.script(LIST_INPUTS)
    with RunPod(tmp_path) as cloud:
        user.env |= cloud.env | {"FACEJOB_STORE": s3.url(prefix)}
        run = ("run", "train.py", "--gpu", "a100", "--yes", "--input", "data=data")
        first = user.json(*run, "--input", f"w={s3.url(f'{prefix}-own/weights')}")
        uploaded = s3.keys(f"{prefix}/inputs/")
        second = user.json(*run, "--input", "old=run:last")
        assert len(uploaded) == 2 and s3.keys(f"{prefix}/inputs/") == uploaded
        user.write("data/7", "changed")
        assert user.json(*run)["metrics"]["data/7"] == "changed"
    assert first["metrics"]["w"] == "s3" and first["code"]["files"] == 1 and "old/metrics.json" in second["metrics"]
