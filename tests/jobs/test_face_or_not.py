import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from facejob.jobs.common.augment import resized_crop, to_float
from facejob.jobs.common.device import Compute
from facejob.jobs.common.frozen import ReluMaxPool, folded
from facejob.jobs.common.images import read_rgb
from facejob.jobs.definition import JobError
from facejob.jobs.face_or_not.small_maps import PatchConv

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


@pytest.mark.slow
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


@pytest.mark.slow
def test_staged_resnet_trains_only_its_head_and_last_layer(run, images, tmp_path):
    from torchvision.models import resnet18

    from facejob.jobs.common.checkpoint import save_weights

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


@pytest.mark.slow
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


@pytest.mark.parametrize("kind", ["RGBA", "CMYK", "rotated", "L", "I;16"])
def test_images_as_people_have_them(kind):
    clean, file = picture(1, 0).convert("L").convert("RGB"), io.BytesIO()
    if kind == "rotated":
        exif = Image.Exif()
        exif[0x0112] = 6
        clean.transpose(Image.Transpose.ROTATE_90).save(file, "PNG", exif=exif)
    elif kind == "I;16":
        Image.fromarray(np.asarray(clean)[..., 0].astype(np.uint16) * 257).save(file, "PNG")
    else:
        clean.convert(kind).save(file, "TIFF")
    assert read_rgb(file.getvalue()).tobytes() == clean.tobytes()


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
    fast = torch.nn.Sequential(net.conv1, net.bn1, ReluMaxPool(), net.layer1, net.layer2)
    torch.testing.assert_close(
        folded(fast, Compute(torch.device("cpu"), torch.float32))(batch), plain(batch), atol=1e-4, rtol=1e-4
    )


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
