"""The network that embeds a face, with what its weights were made for."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from facejob.jobs.common.augment import IMAGENET_MEAN, IMAGENET_STD, normalize, to_float
from facejob.jobs.common.checkpoint import read_weights, save_weights
from facejob.jobs.common.device import Compute
from facejob.jobs.common.iresnet import IResNet, load_strictly, read_state_dict
from facejob.jobs.definition import JobError
from facejob.jobs.icartoon.dinov2 import SIZES, DinoV2
from facejob.jobs.icartoon.onnx_import import read_onnx
from facejob.jobs.icartoon.params import DEFAULT_MODEL, DEFAULT_PADDING, Model, Params, is_dinov2

_HALF = (0.5, 0.5, 0.5)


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
        size = params.image_size or int(recorded.get("image_size", 224))
        return cls(model, padding, size if is_dinov2(model) else 32 if model == "tiny" else 112)


class Backbone:
    def __init__(self, setup: Setup, compute: Compute) -> None:
        self.setup, self.compute = setup, compute
        self.network: DinoV2 | IResNet
        if is_dinov2(setup.model):
            self.network = DinoV2(SIZES[setup.model], setup.image_size)
        elif setup.model == "tiny":
            self.network = IResNet((1, 1), width=8, embedding_size=32, image_size=setup.image_size)
        else:
            self.network = IResNet(folded=setup.model == "buffalo_l")
        compute.place(self.network)

    def load_pretrained(self, inputs: Mapping[str, Path]) -> None:
        network, model = self.network, self.setup.model
        if isinstance(network, DinoV2):
            path = inputs.get("dinov2") or _download(SIZES[model].repository)
            load_strictly(network, network.adapt(read_state_dict(path)), path.name)
        elif model != "tiny":
            if not (given := inputs.get(model)):
                raise JobError(f"{model} needs its pretrained weights. Give --input {model}=FILE.")
            state = read_onnx(given, network) if model == "buffalo_l" else read_state_dict(given)
            load_strictly(network, state, given.name)

    def load(self, path: Path) -> None:
        state = read_weights(path)[0]
        load_strictly(self.network, self.network.adapt(state) if isinstance(self.network, DinoV2) else state, path.name)

    def save(self, path: Path, variant: str) -> None:
        about = {name: str(value) for name, value in vars(self.setup).items()}
        save_weights(path, self.network.state_dict(), {**about, "variant": variant})

    def __call__(self, images: Tensor) -> Tensor:
        """From images in 0..1 at the model's size to unit vectors."""
        scale = (IMAGENET_MEAN, IMAGENET_STD) if isinstance(self.network, DinoV2) else (_HALF, _HALF)
        with self.compute.autocast():
            embeddings = self.network(normalize(images, *scale))
        return F.normalize(embeddings.float())

    @torch.inference_mode()
    def embed(self, pixels: NDArray[np.uint8]) -> Tensor:
        self.network.eval()
        batches, batch_size = [], self.fastest_piece or 64
        for start in range(0, len(pixels), batch_size):
            images = to_float(torch.from_numpy(pixels[start : start + batch_size]).to(self.compute.device))
            batches.append(self(F.interpolate(images, self.setup.image_size, mode="bilinear")))
        embeddings = torch.cat(batches) if batches else torch.empty(0, 1)
        if not embeddings.isfinite().all():
            raise JobError("the embeddings are not finite. Check the weights, or lower -p lr.")
        return embeddings

    @property
    def fastest_piece(self) -> int | None:
        """A CPU is faster on parts of a batch. That changes no gradient in a network without batch norms."""
        return 16 if self.compute.device.type == "cpu" and isinstance(self.network, DinoV2) else None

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
