"""What the model card says."""

from collections.abc import Mapping, Sequence
from typing import Any

from facejob.jobs.common.card import ModelCard, as_text
from facejob.jobs.facescrub.data import GREY, SIDE
from facejob.jobs.facescrub.definition import Params

_SNIPPET = f"""
import json

import numpy as np
from PIL import Image, ImageOps
from safetensors import safe_open

with safe_open("model.safetensors", "np") as file:
    theta, actors = file.get_tensor("six_way"), json.loads(file.metadata()["actors"])


def recognise(path):  # A cropped face.
    grey = ImageOps.exif_transpose(Image.open(path)).convert("RGB").convert("L", {GREY})
    pixels = np.asarray(grey.resize(({SIDE}, {SIDE}), Image.Resampling.BILINEAR)).ravel() / 255
    return actors[(np.append(1, pixels) @ theta).argmax()]
"""


def model_card(params: Params, actors: Sequence[str], metrics: Mapping[str, Any]) -> ModelCard:
    return ModelCard(
        job="facescrub",
        title="Face recognition by linear regression",
        summary=f"Tells apart {', '.join(map(as_text, actors))} from {SIDE} x {SIDE} grey pixels.",
        task=None,
        metrics={name: value for name, value in metrics.items() if "_test_accuracy" in name},
        data_name="Faces given to the run",
        data=f"{metrics['train_images']} training images, whose terms apply to these weights. "
        "FaceScrub is by Ng and Winkler (2014).",
        limits=["It is a teaching exercise, and names one of its actors whoever is shown."],
        snippet=_SNIPPET,
        params=params.model_dump(mode="json"),
        sample=params.smoke,
    )
