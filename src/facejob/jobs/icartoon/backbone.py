"""The network that embeds a face, with what its weights were made for."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import get_args

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from facejob.jobs.common.device import Compute
from facejob.jobs.common.networks.iresnet import IResNet, load_strictly, read_state_dict, recorded_seen
from facejob.jobs.common.seen import Seen
from facejob.jobs.common.training.checkpoint import read_weights, save_weights
from facejob.jobs.common.training.feeding import prefetched
from facejob.jobs.common.vision.listing import weights_file
from facejob.jobs.common.vision.preparation import HALF, Preparation
from facejob.jobs.definition import JobError
from facejob.jobs.icartoon.dinov2 import DinoV2
from facejob.jobs.icartoon.onnx_import import read_onnx
from facejob.jobs.icartoon.params import DEFAULT_MODEL, DEFAULT_PADDING, EVALUATION_SIDE, Model, Params, is_dinov2
from facejob.jobs.icartoon.sizes import SIZES, Cost


@dataclass(frozen=True)
class Setup:
    model: Model
    padding: float
    image_size: int

    @classmethod
    def choose(cls, params: Params, recorded_in: Path | None) -> "Setup":
        """What the starting weights record, unless the parameters say otherwise."""
        recorded = read_weights(recorded_in)[1] if recorded_in else {}
        if recorded_in and recorded.get("model") not in get_args(Model):
            raise JobError(
                f"{recorded_in.name} was not made by icartoon. Give pretrained weights by their model's name."
            )
        model: Model = recorded.get("model") or params.model or DEFAULT_MODEL  # type: ignore[assignment]
        if params.model not in (None, model):
            raise JobError(f"the weights in init are of {model}, not {params.model}. Drop -p model.")
        padding = float(recorded.get("padding", DEFAULT_PADDING)) if params.padding is None else params.padding
        if padding != float(recorded.get("padding", padding)):
            print(f"Warning: the weights were trained with padding {recorded['padding']}, and this run uses {padding}.")
        return cls(model, padding, params.side_for(model, int(recorded.get("image_size", 224))))

    @property
    def preparation(self) -> Preparation:
        size = EVALUATION_SIDE, EVALUATION_SIDE
        if is_dinov2(self.model):
            return Preparation(size, side=self.image_size)
        return Preparation(size, HALF, HALF, side=self.image_size)


class Backbone:
    def __init__(self, setup: Setup, compute: Compute) -> None:
        self.setup, self.compute = setup, compute
        self.seen, self.step = Seen(), 0
        self.network: DinoV2 | IResNet
        if is_dinov2(setup.model):
            # Drawn on the CPU whatever the device, so that the seed then gives the same ArcFace head.
            self.network = DinoV2(SIZES[setup.model], setup.image_size)
        elif setup.model == "tiny":
            self.network = IResNet((1, 1), width=8, embedding_size=32, image_size=setup.image_size)
        else:
            self.network = IResNet(folded=setup.model == "buffalo_l")
        compute.place(self.network)

    def load_pretrained(self, inputs: Mapping[str, Path]) -> None:
        network, model = self.network, self.setup.model
        if isinstance(network, DinoV2):
            path = weights_file(inputs["dinov2"]) if "dinov2" in inputs else _download(SIZES[model].repository)
            load_strictly(network, network.adapt(read_state_dict(path)), path.name)
            self.seen = recorded_seen(path)
        elif model != "tiny":
            if not (given := inputs.get(model)):
                raise JobError(f"{model} needs its pretrained weights. Give --input {model}=FILE.")
            state = read_onnx(given, network) if model == "buffalo_l" else read_state_dict(given)
            load_strictly(network, state, given.name)
            self.seen = recorded_seen(given)

    def load(self, path: Path) -> None:
        state, metadata = read_weights(path)
        self.seen = Seen.recorded_in(metadata)
        self.step = int(metadata.get("step", -1))
        load_strictly(self.network, self.network.adapt(state) if isinstance(self.network, DinoV2) else state, path.name)

    def save(self, path: Path, variant: str, step: int) -> None:
        about = {name: str(value) for name, value in vars(self.setup).items()}
        about |= {"variant": variant, "step": str(step), **self.seen.metadata}
        save_weights(path, self.network.state_dict(), about)

    def __call__(self, images: Tensor) -> Tensor:
        """From prepared images to unit vectors."""
        with self.compute.autocast():
            embeddings = self.network(images)
        return F.normalize(embeddings.float())

    @torch.inference_mode()
    def embed(self, pixels: NDArray[np.uint8]) -> Tensor:
        self.network.eval()
        size, prepare = min(self.largest_piece or 256, 256 if self.compute.is_gpu else 64), self.setup.preparation
        read = prefetched(range(0, len(pixels), size), lambda at: [pixels[at : at + size]], self.compute.device)
        batches = [self(prepare(batch)) for [batch] in read]
        embeddings = torch.cat(batches) if batches else torch.empty(0, self.network.embedding_size)
        if not embeddings.isfinite().all():
            raise JobError("the embeddings are not finite. Check the weights, or lower -p lr.")
        return embeddings

    @cached_property
    def largest_piece(self) -> int | None:
        """Of a batch, in images: what suits a CPU's cache or fits the GPU. Batch norms need the whole batch."""
        cost = Cost.of(self.setup.model, self.setup.image_size, self.compute.precision)
        if not cost.is_divisible:
            return None
        if not self.compute.is_gpu:
            return 16
        return cost.images_that_fit(torch.cuda.get_device_properties(self.compute.device).total_memory)

    @property
    def trainable(self) -> list[nn.Parameter]:
        return [weight for weight in self.network.parameters() if weight.requires_grad]


def _download(repository: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repository, "model.safetensors"))
    except Exception as error:  # The Hub's client changes its HTTP library, and so its errors, by version.
        raise JobError(
            f"can't get {repository} from the Hugging Face Hub ({type(error).__name__}). "
            "Check the network, or give a copy with --input dinov2=FILE."
        ) from None
