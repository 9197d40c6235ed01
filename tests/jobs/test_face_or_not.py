import io
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from facejob.jobs.common.device import Compute
from facejob.jobs.common.images import read_rgb
from facejob.jobs.common.networks.frozen import ReluMaxPool, folded
from facejob.jobs.common.networks.resnet import ResNet18
from facejob.jobs.common.vision.augment import resized_crop, to_float
from facejob.jobs.definition import JobError
from facejob.jobs.face_or_not import hub as job_hub
from facejob.jobs.face_or_not.definition import JOB
from facejob.jobs.face_or_not.evaluation import Prediction, score
from facejob.jobs.face_or_not.examples import SPLITS
from facejob.jobs.face_or_not.small_maps import PatchConv
from facejob.metrics.gates import Gate
from tests.rigs.processes import HttpServer

SMALL = {"model": "cnn", "epochs": 2, "batch_size": 8}


def picture(label, number):
    pixels = np.random.default_rng([label, number]).integers(0, 100, (24, 24, 3)) + 150 * label
    return Image.fromarray(pixels.astype(np.uint8))


@pytest.fixture
def images(tmp_path):
    for label, name in enumerate(["no_face", "face"]):
        (tmp_path / "images" / name).mkdir(parents=True)
        for number in range(20):
            picture(label, number).save(tmp_path / "images" / name / f"{number}.png")
    return tmp_path / "images"


@pytest.mark.long
def test_the_published_model_reproduces_its_accuracy(user, hub, images, card_snippet, monkeypatch):
    flags = [word for item in SMALL.items() for word in ("-p", "{}={}".format(*item))]
    receipt = user.json(
        "run",
        "face_or_not",
        "--input",
        f"data={images}",
        *flags,
        "-p",
        "seed=1",
        "--gate",
        "test_accuracy>=0",
        "--publish",
        "me/faces",
    )
    assert receipt["metrics"]["parameters"] == 315_426
    published = hub.repos["me/faces"].files
    assert not {"prediction_grid.png", "checkpoint.safetensors"} & published.keys()
    for name, data in published.items():
        user.write(name, data)
    monkeypatch.chdir(user.project)
    face_probability = card_snippet()["face_probability"]
    rows = [json.loads(line) for line in user.files()["test_predictions.jsonl"].splitlines()]
    again = [face_probability(images / row["id"]) for row in rows]
    assert again == pytest.approx([row["face_probability"] for row in rows], abs=1e-4)
    right = [(value > 0.5) == (row["true_label"] == "face") for value, row in zip(again, rows, strict=True)]
    assert np.mean(right) == receipt["metrics"]["test_accuracy"]
    for model in "me/faces", "last":
        [said] = user.json("predict", model, images / rows[0]["id"])["predictions"]
        assert said["label"] == rows[0]["predicted_label"] and said["path"] == str(images / rows[0]["id"])
        assert said["score"] == pytest.approx(max(again[0], 1 - again[0]), abs=1e-4)


@pytest.mark.long
def test_staged_resnet_trains_only_its_head_and_last_layer(run, images, tmp_path):
    from torchvision.models import resnet18

    from facejob.jobs.common.training.checkpoint import save_weights

    save_weights(tmp_path / "start.safetensors", start := resnet18().state_dict())
    metrics = run(
        "face_or_not", inputs={"data": images, "weights": tmp_path / "start.safetensors"}, epochs=1, head_epochs=0
    )
    changed = {
        name.split(".")[0]
        for name, value in load_file("model.safetensors").items()
        if not torch.equal(value, start[name])
    }
    assert changed == {"layer4", "fc"} and metrics["parameters"] == 11_177_538
    (images / "manifest.csv").write_text(
        "path,split\n"
        + "".join(f"{label}/{n}.png,{SPLITS[n % 3]}\n" for label in ("face", "no_face") for n in range(20))
    )
    with pytest.raises(JobError, match="starting weights were trained on"):
        run("face_or_not", inputs={"data": images, "weights": Path("model.safetensors").resolve()})


@pytest.mark.long
def test_a_stopped_run_resumes_bit_for_bit(run, images, sigterm_at):
    run("face_or_not", inputs={"data": images}, **SMALL)
    unbroken = Path("model.safetensors").resolve()
    sigterm_at(torch.Tensor, "backward", 6)
    with pytest.raises(SystemExit):
        run("face_or_not", inputs={"data": images}, **SMALL)
    with pytest.raises(JobError, match="lr was"):
        run("face_or_not", resume=True, **SMALL, lr=0.5)
    run("face_or_not", resume=True, **SMALL)
    torch.testing.assert_close(load_file("model.safetensors"), load_file(unbroken), rtol=0, atol=0)


def write_parquet(folder, repeated=False):
    import datasets

    folder.mkdir()
    for start, split in enumerate(["train", "validation", "test"]):
        labels = [0, 1] * 4
        ids = [f"{0 if repeated else start}-{number}" for number in range(8)]
        columns = {"image": [picture(label, 10 * start + n) for n, label in enumerate(labels)], "label": labels}
        datasets.Dataset.from_dict({**columns, "source_image_id": ids}).to_parquet(folder / f"{split}.parquet")
    return folder


@pytest.mark.slow
def test_parquet_with_the_hubs_columns_and_its_leak_check(run, tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    assert run("face_or_not", inputs={"data": write_parquet(tmp_path / "good")}, **SMALL)["test_images"] == 8
    with pytest.raises(JobError, match="source"):
        run("face_or_not", inputs={"data": write_parquet(tmp_path / "leaky", repeated=True)}, **SMALL)


def test_bad_data_starts_nothing(user, hub, images):
    assert "theoriclabs/face-or-not" in user.error("run", "face_or_not", "-p", "model=cnn")
    (images / "face/3.png").write_text("not an image")
    assert "face/3.png" in user.error("run", "face_or_not", "-p", "model=cnn", "--input", f"data={images}")
    shutil.rmtree(images / "no_face")
    assert "no_face" in user.error("run", "face_or_not", "-p", "model=cnn", "--input", f"data={images}")
    assert not list(user.home.glob("ledger/runs/*"))


@pytest.mark.parametrize("kind", ["RGBA", "CMYK", "rotated", "L", "I;16", "I", "I32", "F", "F255", "HEIF"])
def test_images_as_people_have_them(kind):
    clean, file = picture(1, 0).convert("L").convert("RGB"), io.BytesIO()
    if kind == "rotated":
        exif = Image.Exif()
        exif[0x0112] = 6
        clean.transpose(Image.Transpose.ROTATE_90).save(file, "PNG", exif=exif)
    elif kind == "I;16":
        Image.fromarray(np.asarray(clean)[..., 0].astype(np.uint16) * 257).save(file, "PNG")
    elif kind in ("I", "I32", "F", "F255"):
        white = {"I": np.int32(255), "I32": np.int32(2**31 - 1), "F": np.float32(1), "F255": np.float32(255)}[kind]
        Image.fromarray((np.asarray(clean)[..., 0] / 255 * white + 1e-6).astype(white.dtype)).save(file, "TIFF")
    elif kind == "HEIF":
        clean.save(file, kind, quality=-1, chroma=444, matrix_coefficients=0)
    else:
        clean.convert(kind).save(file, "TIFF")
    assert read_rgb(file.getvalue()).tobytes() == clean.tobytes()


def test_a_box_is_measured_on_the_stored_pixels():
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    picture(0, 0).save(file, "PNG", exif=exif)
    expected = picture(0, 0).crop((0, 0, 10, 4)).transpose(Image.Transpose.ROTATE_270)
    assert read_rgb(file.getvalue(), lambda stored: stored.crop((0, 0, 10, 4))).tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("right", "total", "passes"), [(6, 6, False), (20, 20, False), (40, 40, True), (380, 400, True)]
)
def test_the_gate_needs_evidence(right, total, passes):
    metrics = score([Prediction(row, 1, int(row < right), 0.5) for row in range(total)])
    assert all(Gate.parse(gate).judge(metrics).passed for gate in JOB.gates) == passes


def test_a_host_waits_out_the_hubs_rate_limit(monkeypatch):
    class Limited(HttpServer):
        def handle(self, request):
            self.left -= 1
            if self.left >= 0:
                request.reply(429, b"", {"RateLimit": '"api";r=0;t=7'})
            else:
                request.reply(200, b'{"id": "a/b"}')

    waits = []
    with Limited() as server:
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", server.url)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        monkeypatch.setattr(job_hub, "time", SimpleNamespace(sleep=waits.append))
        server.left = 3
        with pytest.raises(JobError, match="--secret HF_TOKEN"):
            job_hub.reach_dataset()
        monkeypatch.setenv("FACEJOB_RUN_ID", "on-a-host")
        server.left = 2
        job_hub.reach_dataset()
    assert waits == [8, 8]


def test_a_batch_crop_equals_pillows():
    image = picture(0, 0).resize((64, 64))
    ours = resized_crop(
        to_float(torch.tensor(np.array(image))[None]), torch.tensor([[0.25, 0.125, 0.5, 0.75]]), (20, 20)
    )
    theirs = np.array(image.resize((20, 20), Image.Resampling.BILINEAR, box=(16, 8, 48, 56)))
    assert np.abs(ours[0].permute(1, 2, 0).numpy() * 255 - theirs).max() <= 1.01


def test_folded_layers_give_the_same_values():
    from torchvision.models import resnet18

    net, batch = resnet18(), torch.randn(2, 3, 32, 32)
    net(batch)
    plain = torch.nn.Sequential(net.conv1, net.bn1, net.relu, net.maxpool, net.layer1, net.layer2).eval()
    ours = ResNet18(1000).eval()
    ours.load_state_dict(net.state_dict())
    torch.testing.assert_close(ours(batch), net.eval()(batch))
    fast = torch.nn.Sequential(ours.conv1, ours.bn1, ReluMaxPool(), ours.layer1, ours.layer2)
    torch.testing.assert_close(folded(fast, Compute(torch.device("cpu")))(batch), plain(batch), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("stride", [1, 2])
def test_the_patch_product_is_the_convolution(stride):
    torch.manual_seed(0)
    conv, maps = torch.nn.Conv2d(8, 6, 3, stride, 1, bias=False).double(), torch.randn(3, 8, 4, 6).double()
    maps.requires_grad_()

    def values_and_gradients(layer):
        with torch.autocast("cpu"):  # It leaves float64 as it is.
            out = layer(maps)
        return out, *torch.autograd.grad(out.sin().sum(), (maps, conv.weight))

    torch.testing.assert_close(values_and_gradients(PatchConv(conv)), values_and_gradients(conv))
