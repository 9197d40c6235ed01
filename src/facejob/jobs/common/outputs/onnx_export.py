"""Write finished weights as ONNX, and check the file under onnxruntime."""

import logging
import warnings
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from facejob.jobs.common.networks.trained import read_trained, usage_of
from facejob.jobs.common.vision.drawn_faces import draw_faces
from facejob.jobs.definition import JobError

_TOLERANCE = 1e-3
_MOST_BYTES_IN_ONE_FILE = 2e9


def export_onnx(weights: Path | str) -> None:
    """Beside the weights, with their metadata. It takes a batch of prepared images as float32 (N, 3, H, W)."""
    import onnxruntime

    target = Path(weights).with_suffix(".onnx")
    network, metadata = read_trained(Path(weights))
    preparation = usage_of(metadata).preparation
    faces = [np.asarray(face.resize(preparation.size[::-1])) for face in islice(draw_faces(0), 3)]
    images = preparation(torch.from_numpy(np.stack(faces))).contiguous()

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            network,
            (images[:2],),
            input_names=["images"],
            output_names=["outputs"],
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            dynamo=True,
            verbose=False,
        )
    assert program
    program.model.metadata_props.update(metadata, mean=str(list(preparation.mean)), std=str(list(preparation.std)))
    with TemporaryDirectory(prefix=".partial-", dir=target.parent) as folder:
        written = Path(folder, target.name)
        program.save(written, external_data=Path(weights).stat().st_size > _MOST_BYTES_IN_ONE_FILE)
        session = onnxruntime.InferenceSession(written, providers=["CPUExecutionProvider"])
        [theirs], ours = session.run(None, {"images": images.numpy()}), network(images).numpy()
        if not (error := np.linalg.norm(theirs - ours) / (np.linalg.norm(ours) or 1)) <= _TOLERANCE:
            raise JobError(f"under onnxruntime, {target} would differ from {weights} by {error:.1e}. It was not kept.")
        for file in sorted(Path(folder).iterdir(), reverse=True):  # External data first.
            file.replace(target.with_name(file.name))
    print(f"Wrote {target}. Under onnxruntime it differs from PyTorch by {error:.0e}.")
