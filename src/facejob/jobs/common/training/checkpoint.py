"""Weights and resumable checkpoints, both as safetensors."""

import json
import random
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from facejob.jobs.common.contract import replacing
from facejob.jobs.definition import JobError

CHECKPOINT_FILE = "checkpoint.safetensors"
_FORMAT = "1"


class Stateful(Protocol):
    """A module, optimiser, scheduler or loss scaler."""

    def state_dict(self) -> Mapping[str, Any]: ...
    def load_state_dict(self, state_dict: Any, /) -> Any: ...


def save_weights(path: Path | str, tensors: Mapping[str, Tensor], metadata: Mapping[str, str] | None = None) -> None:
    plain = {
        name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in tensors.items()
    }
    # safetensors writes through a private temporary file beside its target, which must not become an output.
    with replacing(path) as partial, TemporaryDirectory(prefix=".partial-", dir=partial.parent) as folder:
        written = Path(folder, partial.name)
        save_file(plain, written, {"format": "pt", **(metadata or {})})
        _sort_metadata(written)
        partial.touch()
        shutil.copymode(partial, written)
        written.replace(partial)


def _sort_metadata(path: Path) -> None:
    """safetensors writes it in a random order, so equal weights would have different hashes."""
    with path.open("r+b") as file:
        length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(length))
        header["__metadata__"] = dict(sorted(header["__metadata__"].items()))
        ordered = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
        if len(ordered) <= length:
            file.seek(8)
            file.write(ordered.ljust(length))


def read_weights(path: Path | str) -> tuple[dict[str, Tensor], dict[str, str]]:
    """A safetensors file's tensors and metadata."""
    try:
        with safe_open(path, "pt") as file:
            return {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
    except (OSError, SafetensorError) as error:
        raise JobError(f"{path} is not a readable safetensors file ({error}). Fetch it again.") from None


def load_weights(model: nn.Module, tensors: Mapping[str, Tensor], source: Path | str) -> None:
    """Load every tensor of the model, or refuse and name `source`."""
    expected = model.state_dict()
    problems = {
        "missing": [name for name in expected if name not in tensors],
        "unexpected": [name for name in tensors if name not in expected],
        "of another shape": [n for n in expected if n in tensors and tensors[n].shape != expected[n].shape],
    }
    if found := [f"{len(names)} {kind} (first: {names[0]})" for kind, names in problems.items() if names]:
        raise JobError(
            f"the tensors in {source} don't fit this model: {', '.join(found)}. "
            "Give weights of this architecture, or choose the model that they belong to."
        )
    model.load_state_dict(tensors)


def save_checkpoint(
    settings: Mapping[str, Any],
    state: Mapping[str, Any],
    parts: Mapping[str, Stateful],
    path: Path | str = CHECKPOINT_FILE,
) -> None:
    """Save the `parts`, the loop's `state`, and Python's and torch's global generators, in one file.

    `settings` (JSON values) must be the same on resume. `state` may nest JSON values, tuples and tensors.
    """
    generators = {
        "python": random.getstate(),
        "cpu": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None,
    }
    tree = {"state": state, "parts": {n: part.state_dict() for n, part in parts.items()}, "rng": generators}
    tensors: dict[str, Tensor] = {}
    skeleton = json.dumps(_split(tree, tensors))
    save_weights(path, tensors, {"checkpoint": _FORMAT, "settings": json.dumps(settings), "tree": skeleton})


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    state: dict[str, Any]
    parts: dict[str, Any]
    rng: dict[str, Any]

    def restore(self, parts: Mapping[str, Stateful]) -> None:
        """Load the parts and the generators. Call it after building them, just before the loop."""
        for name, part in parts.items():
            try:
                if isinstance(part, nn.Module):
                    load_weights(part, self.parts[name], self.path)
                else:
                    part.load_state_dict(self.parts[name])
            except (KeyError, ValueError, RuntimeError) as error:
                raise JobError(
                    f"the {name} in {self.path} doesn't fit this run ({error}). Start again without --resume."
                ) from None
        random.setstate(self.rng["python"])
        torch.set_rng_state(self.rng["cpu"])
        if self.rng["cuda"] is not None and torch.cuda.is_available():
            torch.cuda.set_rng_state(self.rng["cuda"])


def load_checkpoint(settings: Mapping[str, Any], path: Path | str = CHECKPOINT_FILE) -> Checkpoint | None:
    """None if there is no file. One that is damaged, or was made with other settings, is refused."""
    if not Path(path).exists():
        return None
    tensors, metadata = read_weights(path)
    if metadata.get("checkpoint") != _FORMAT:
        raise JobError(f"{path} is not a checkpoint that this version reads. Start again without --resume.")
    saved, wanted = json.loads(metadata["settings"]), json.loads(json.dumps(settings))
    if changes := [
        f"{name} was {saved.get(name)!r} and is now {wanted.get(name)!r}"
        for name in {**saved, **wanted}
        if saved.get(name) != wanted.get(name)
    ]:
        raise JobError(
            f"{path} belongs to another experiment: {'; '.join(changes)}. "
            "Use the same parameters and inputs, or start again without --resume."
        )
    return Checkpoint(Path(path), **_join(json.loads(metadata["tree"]), tensors))


def _split(value: Any, tensors: dict[str, Tensor]) -> Any:
    """Move the tensors out, leaving JSON that remembers tuples and integer keys."""
    if isinstance(value, Tensor):
        name = str(len(tensors))
        tensors[name] = value
        return {"tensor": name}
    if isinstance(value, Mapping):
        return {"dict": [[key, _split(item, tensors)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        items = [_split(item, tensors) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    return value


def _join(value: Any, tensors: Mapping[str, Tensor]) -> Any:
    match value:
        case {"tensor": name}:
            return tensors[name]
        case {"dict": pairs}:
            return {key: _join(item, tensors) for key, item in pairs}
        case {"tuple": items}:
            return tuple(_join(items, tensors))
        case list():
            return [_join(item, tensors) for item in value]
    return value
