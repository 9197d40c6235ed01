"""Any of the jobs' weights, or an InsightFace ONNX file, as a function of photos."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from facejob.jobs.common.device import pick_compute
from facejob.jobs.common.networks.trained import Usage, read_trained, usage_of
from facejob.jobs.common.seen import Seen
from facejob.jobs.common.vision.cache import decode_images
from facejob.jobs.common.vision.preparation import HALF, Preparation
from facejob.jobs.definition import JobError

_DECODED_AT_ONCE, _BATCH = 2048, 64


@dataclass(frozen=True)
class Model:
    usage: Usage
    network: Callable[[Tensor], Tensor]
    device: torch.device
    seen: Seen

    @torch.inference_mode()
    def __call__(self, photos: Sequence[Path]) -> tuple[Tensor, dict[Path, str]]:
        """The outputs for the readable photos, in order, and why the others are not."""
        prepare, outputs = self.usage.preparation, []
        unreadable: dict[Path, str] = {}
        for start in range(0, len(photos), _DECODED_AT_ONCE):
            some = photos[start : start + _DECODED_AT_ONCE]
            decoded = decode_images(some, prepare.size, lambda _, photo: prepare.crop(photo))
            unreadable |= {some[index]: why for index, why in decoded.unreadable.items()}
            batches = torch.from_numpy(decoded.pixels).split(_BATCH) if decoded.kept else ()
            outputs += [self.network(prepare(batch.to(self.device))).cpu() for batch in batches]
        joined = torch.cat(outputs) if outputs else torch.empty(0, 1)
        if not joined.isfinite().all():
            raise JobError("the model's outputs are not finite. Check its weights.")
        return joined, unreadable


def open_model(path: Path) -> Model:
    """It computes in fp32."""
    with path.open("rb") as file:
        start = file.read(9)
    compute = pick_compute("fp32")
    if start.startswith(b"\x08") and not start.endswith(b"{"):  # A staged input may have lost its extension.
        return _onnx_model(path)
    network, metadata = read_trained(path)
    return Model(usage_of(metadata), compute.place(network), compute.device, Seen.recorded_in(metadata))


def _onnx_model(path: Path) -> Model:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    try:
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors have no common base.
        raise JobError(f"{path.name} is not a whole ONNX model ({str(error)[:200]}). Fetch it again.") from None
    inputs, outputs, metadata = session.get_inputs(), session.get_outputs(), session.get_modelmeta().custom_metadata_map
    if len(inputs) != 1 or len(outputs) != 1 or len(shape := inputs[0].shape) != 4 or shape[1] != 3:
        raise JobError(f"{path.name} is not a recogniser, which takes N x 3 x H x W images and has one output.")

    def network(images: Tensor) -> Tensor:
        batches = images.contiguous().split(1 if shape[0] == 1 else len(images))
        return torch.cat(
            [torch.from_numpy(session.run(None, {inputs[0].name: b.numpy()})[0]) for b in batches]
        ).flatten(1)

    height, width = (side if isinstance(side, int) else 112 for side in shape[2:])
    usage = usage_of(metadata) if "job" in metadata else Usage(_insightface_preparation(path, (height, width)))
    return Model(usage, network, torch.device("cpu"), Seen.recorded_in(metadata))


def _insightface_preparation(path: Path, size: tuple[int, int]) -> Preparation:
    """RGB in -1..1, except for the models from MXNet, whose first nodes scale raw pixels themselves."""
    import onnx

    first = {node.op_type for node in onnx.load(path, format="protobuf", load_external_data=False).graph.node[:4]}
    return Preparation(size, (0, 0, 0), (1 / 255,) * 3) if {"Sub", "Mul"} <= first else Preparation(size, HALF, HALF)
