"""What the model card says."""

from collections.abc import Mapping
from typing import Any

from facejob.jobs.common.card import ModelCard
from facejob.jobs.icartoon.backbone import Setup
from facejob.jobs.icartoon.dinov2 import SIZES
from facejob.jobs.icartoon.params import BEST_WEIGHTS, Params, folder_of

_SNIPPET = """
from pathlib import Path

import numpy as np

from facejob.jobs.common.device import pick_compute
from facejob.jobs.common.images import read_rgb
from facejob.jobs.icartoon.backbone import Backbone, Setup

backbone = Backbone({setup!r}, pick_compute())
backbone.load(Path("{weights}"))
face = read_rgb(Path("face.jpg")).resize((256, 256), resample=2)  # Already cropped and padded.
embedding = backbone.embed(np.array(face)[None])  # A unit vector; compare by dot product.
"""


def model_card(params: Params, setup: Setup, metrics: Mapping[str, Any]) -> ModelCard:
    limits = [
        "It was tuned on drawn characters, and is not for recognising people.",
        "Rank@1 depends on the number of distractors.",
    ]
    if setup.model == "buffalo_l":
        limits.append("It derives from InsightFace's buffalo_l, which is for non-commercial research only.")
    return ModelCard(
        job="icartoon",
        title=f"Cartoon face embedding ({setup.model})",
        summary=f"Embeds a character's face, cropped with {setup.padding:.0%} padding. Selected on dev MRR.",
        task="image-feature-extraction",
        metrics={name: value for name, value in metrics.items() if name.endswith("rank1")},
        data_name="Drawn cartoons" if params.synthetic else "Characters given to the run",
        data="The images were supplied by whoever ran the job, and their terms apply to these weights. "
        "iCartoonFace is by Zheng et al. (2020), and the method follows Bamman et al. (2026).",
        limits=limits,
        snippet=_SNIPPET.format(setup=setup, weights=f"{folder_of(params.trained[-1])}/{BEST_WEIGHTS}"),
        params=params.model_dump(mode="json") | vars(setup),
        base_model=SIZES[setup.model].repository if setup.model in SIZES else None,
        sample=params.is_sample,
    )
