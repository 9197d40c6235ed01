"""The libraries, and how to tell which step a stored point of each has reached."""

import re
from dataclasses import dataclass

SAVE_EVERY = 10


@dataclass
class Library:
    script: str
    resume_args: str | None
    last_file: str
    """Of a checkpoint, with its number."""
    counts_saves: bool = False
    resumes_from: str | None = None
    """A copy that is written after the numbered checkpoint, which counts only with it."""

    def step_in(self, point):
        found = [(int(m[1]), entry) for path, entry in point.items() if (m := re.fullmatch(self.last_file, path))]
        if self.resumes_from:
            copies = [entry["modified"] for path, entry in point.items() if re.fullmatch(self.resumes_from, path)]
            found = [(number, entry) for number, entry in found if entry["modified"] <= max(copies, default=0)]
        return max(((number + 1) * SAVE_EVERY if self.counts_saves else number for number, _ in found), default=0)


LIBRARIES = {
    "trainer": Library(
        "with_trainer.py", "--resume_from_checkpoint true", r"checkpoints/checkpoint-(\d+)/trainer_state\.json"
    ),
    "lightning": Library(
        "with_lightning.py", "--ckpt_path last", r"checkpoints/.*step=(\d+).*\.ckpt", resumes_from=r"checkpoints/last.*"
    ),
    "accelerate": Library(
        "with_accelerate.py", "--resume", r"checkpoints/checkpoint_(\d+)/random_states_0\.pkl", counts_saves=True
    ),
    "dcp": Library("with_dcp.py", None, r"checkpoints/step-(\d+)/\.metadata"),
}
