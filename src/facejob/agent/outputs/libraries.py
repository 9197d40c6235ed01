"""The files with which training libraries end a save. A library is known by its own file names."""

import re
from collections.abc import Mapping
from typing import NamedTuple

_WEIGHTS = r"((adapter_|pytorch_)?model[\w-]*\.(safetensors|bin)(\.index\.json)?)"
_TRAINER = re.compile(
    rf"{_WEIGHTS}|\w*config\.json|tokenizer.*|special_tokens_map\.json|vocab\.\w+|merges\.txt|README\.md"
    r"|(optimizer|scheduler|scaler)\.pt"
)
_ONLY_TRAINER = re.compile(r"training_args\.bin|rng_state(_\d+)?\.pth")
_ACCELERATE = re.compile(rf"{_WEIGHTS}|(optimizer|scheduler|sampler|dl_state_dict)(_\d+)?\.bin|scaler\.pt")


class Missing(NamedTuple):
    marker: str
    surely: bool
    """False if a script of the user's own could have written just these files."""


def missing_marker(folder: str, written_at: Mapping[str, float]) -> Missing | None:
    """`written_at` has the whole files under the folder, by their paths in it."""
    name = folder.rpartition("/")[2]
    if "checkpoint-is-incomplete.txt" in written_at:
        return Missing("the removal of checkpoint-is-incomplete.txt", True)
    for path, at in written_at.items():
        # When a save is written over, the old marker stays meanwhile.
        if path.endswith(".distcp") and written_at.get(marker := path[: path.rfind("/") + 1] + ".metadata", 0) < at:
            return Missing(marker, True)
    if "trainer_state.json" in written_at or any(path.startswith("random_states_") for path in written_at):
        return None
    if re.fullmatch(r"checkpoint-\d+", name):
        if any(map(_ONLY_TRAINER.fullmatch, written_at)):
            return Missing("trainer_state.json", True)
        if all(map(_TRAINER.fullmatch, written_at)):
            return Missing("trainer_state.json", False)
    is_accelerates = re.fullmatch(r"checkpoint[-_]\d+", name) or "optimizer.bin" in written_at
    if is_accelerates and all(map(_ACCELERATE.fullmatch, written_at)):
        return Missing("random_states_0.pkl", False)
    if any(path.endswith("_model_states.pt") for path in written_at) and not any(
        path.endswith("_optim_states.pt") for path in written_at
    ):
        return Missing("DeepSpeed's optimizer states", False)
    return None
