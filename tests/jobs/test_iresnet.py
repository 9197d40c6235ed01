import pytest
import torch
from safetensors.torch import save_file

from facejob.jobs.common.networks.iresnet import IResNet, load_strictly, read_state_dict
from facejob.jobs.definition import JobError


def tiny(width=4):
    return IResNet((1, 2, 1, 1), width, embedding_size=8, image_size=20)


def test_iresnet50_has_the_published_entries():
    with torch.device("meta"):
        model = IResNet()
    state = model.state_dict()
    assert len(state) == 475
    assert sum(parameter.numel() for parameter in model.parameters()) == 43_590_848
    assert state["fc.weight"].shape == (512, 25088)
    assert state["layer3.0.downsample.1.running_var"].shape == (256,)
    assert state["layer3.13.prelu.weight"].shape == (256,)
    assert [name for name, p in model.named_parameters() if not p.requires_grad] == ["features.weight"]


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("w.safetensors", save_file),
        ("weights", save_file),
        ("w.pth", torch.save),
        ("w.pt", lambda state, path: torch.save({"state_dict": state, "epoch": 3}, path)),
        ("w.bin", lambda state, path: torch.save({f"module.{k}": v for k, v in state.items()}, path)),
    ],
)
def test_saved_weights_give_the_same_embeddings(tmp_path, name, save):
    saved, loaded, images = tiny().eval(), tiny().eval(), torch.randn(2, 3, 20, 20)
    save(saved.state_dict(), tmp_path / name)
    load_strictly(loaded, read_state_dict(tmp_path / name), name)
    assert torch.equal(saved(images), loaded(images))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda state: state.pop("fc.bias"), r"1 missing \(first: fc.bias\)"),
        (lambda state: state.update(extra=torch.ones(1)), "1 unexpected"),
        (lambda state: state.update(tiny(width=8).state_dict()), "another shape"),
        (lambda state: state["fc.bias"].fill_(torch.nan), "not finite"),
    ],
)
def test_weights_that_do_not_fit_are_refused_whole(spoil, message):
    model, state = tiny(), tiny().state_dict()
    before = model.fc.weight.clone()
    spoil(state)
    with pytest.raises(JobError, match=message):
        load_strictly(model, state, "w.pth")
    assert torch.equal(model.fc.weight, before)


@pytest.mark.parametrize("name", ["w.pth", "w.safetensors"])
@pytest.mark.parametrize("content", [b"", b"hello", b"<html>Not found</html>", b"PK\x03\x04cut off"])
def test_damaged_files_are_refused(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(JobError, match="can't be read as weights"):
        read_state_dict(tmp_path / name)


@pytest.mark.parametrize("value", [torch.nn.Linear(1, 1), {"epoch": 3}, [torch.ones(1)]])
def test_anything_but_a_state_dict_is_refused(tmp_path, value):
    torch.save(value, tmp_path / "w.pth")
    with pytest.raises(JobError, match=r"model\.state_dict\(\)"):
        read_state_dict(tmp_path / "w.pth")
