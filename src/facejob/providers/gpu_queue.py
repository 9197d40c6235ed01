"""The folder in which runs queue for a machine's GPUs. Every account may write there."""

import os
from contextlib import suppress
from pathlib import Path

GPU_QUEUE_VARIABLE = "FACEJOB_GPU_QUEUE"
CONTAINER_GPU_QUEUE = "/facejob-gpus"
_USUAL = "/tmp/facejob-gpus"
MAKE_GPU_QUEUE = f'queue="${{{GPU_QUEUE_VARIABLE}:-{_USUAL}}}"; mkdir -p -m 1777 "$queue" && echo "$queue"'
"""For another machine's shell."""


def make_gpu_queue() -> Path:
    folder = Path(os.environ.get(GPU_QUEUE_VARIABLE) or _USUAL).absolute()
    with suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o1777)
    return folder
