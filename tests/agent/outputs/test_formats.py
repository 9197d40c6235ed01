"""Real files, cut at every kind of place."""

import contextlib
import io
import pickle
import random
import zipfile

import numpy as np
import pytest

from facejob.agent.outputs.formats import read_format


def written(save):
    file = io.BytesIO()
    save(file)
    return file.getvalue()


def read(folder, name, data, earlier=None):
    (folder / name).write_bytes(data)
    return read_format(str(folder / name), len(data), earlier)


@pytest.fixture(scope="module")
def samples():
    import safetensors.numpy
    import torch

    array = np.arange(3000.0)
    return {
        "a.pt": written(lambda file: torch.save({"a": torch.ones(900), "b": torch.ones(900), "1": "2"}, file)),
        "a.npz": written(lambda file: np.savez(file, array, array)),
        "a.safetensors": safetensors.numpy.save({"a": array, "b": array}, {"format": "pt"}),
        "a.npy": written(lambda file: np.save(file, array)),
        "a.pkl": pickle.dumps(bytes(5000)),
    }


@pytest.mark.parametrize("name", ["a.pt", "a.npz", "a.safetensors", "a.npy", "a.pkl"])
def test_a_whole_file_passes_and_no_start_of_it_does(tmp_path, samples, name):
    data = samples[name]
    whole = read(tmp_path, name, data)
    assert whole.format and whole.whole is not False
    for size in 0, 1, len(data) - 1, *random.Random(0).sample(range(200, len(data)), 50):
        assert read(tmp_path, name, data[:size], whole.format).whole is False, size


def test_an_interrupted_torch_save_has_a_directory_but_is_not_whole(tmp_path):
    import torch

    tensors, original = {f"layer{n}": torch.ones(9) for n in range(300)}, torch._C.PyTorchFileWriter.write_record

    def interrupted(self, name, *rest):
        if name == "data/270":
            raise KeyboardInterrupt
        original(self, name, *rest)

    path = tmp_path / "a.pt"
    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
        patch.setattr(torch._C.PyTorchFileWriter, "write_record", interrupted)
        torch.save(tensors, path)
    assert zipfile.is_zipfile(path) and read_format(str(path), path.stat().st_size, None).whole is False


def test_archives_inside_and_after_archives(tmp_path, samples):
    def nest(file):
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("weights.npz", samples["a.npz"])
            archive.writestr("rest", bytes(100))

    nested = written(nest)
    assert read(tmp_path, "a.keras", nested).whole
    assert not read(tmp_path, "a.keras", nested[: nested.index(samples["a.npz"]) + len(samples["a.npz"])]).whole
    assert read(tmp_path, "a.pt", samples["a.pt"] * 2).whole


def test_other_bytes_say_nothing(tmp_path):
    for seed in range(100):
        assert read(tmp_path, "a.bin", random.Random(seed).randbytes(seed)).whole is None
