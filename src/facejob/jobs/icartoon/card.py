"""What the model card says."""

from collections.abc import Mapping
from typing import Any

from facejob.jobs.common.card import ModelCard
from facejob.jobs.common.networks.card_lines import IRESNET, embedding_lines
from facejob.jobs.icartoon.backbone import Setup
from facejob.jobs.icartoon.params import BEST_WEIGHTS, TRAINED_WEIGHTS, Params, Variant, folder_of
from facejob.jobs.icartoon.sizes import SIZES

_DINOV2 = """import timm

model = timm.create_model("{name}", img_size={side}).eval()
model.load_state_dict(weights)
"""


def _what_it_holds(variant: Variant, step: int) -> str:
    best, trained = (f"`{folder_of(variant)}/{name}`" for name in (BEST_WEIGHTS, TRAINED_WEIGHTS))
    if step:
        return f"- {best} is the {variant} model after step {step:,}, which had the best dev MRR."
    return (
        f"- {best} holds **the starting weights, unchanged**, and its scores are theirs: no trained step matched "
        f"them on dev. The best trained step is in {trained}."
    )


def model_card(params: Params, setup: Setup, metrics: Mapping[str, Any]) -> ModelCard:
    limits = [
        "It was tuned on drawn characters, and is not for recognising people.",
        "Rank@1 depends on the number of distractors.",
    ]
    if setup.model == "buffalo_l":
        limits.append("It derives from InsightFace's buffalo_l, which is for non-commercial research only.")
    size = SIZES.get(setup.model)
    model = _DINOV2.format(name=size.repository.removeprefix("timm/"), side=setup.image_size) if size else IRESNET
    files = "\n".join(_what_it_holds(variant, metrics[f"{folder_of(variant)}_best_step"]) for variant in params.trained)
    return ModelCard(
        job="icartoon",
        title=f"Cartoon face embedding ({setup.model})",
        summary=f"Embeds a character's face, cropped with {setup.padding:.0%} padding.\n\n{files}",
        task="image-feature-extraction",
        metrics={name: value for name, value in metrics.items() if "rank1" in name},
        data_name="Drawn cartoons" if params.synthetic else "Characters given to the run",
        data="The images were supplied by whoever ran the job, and their terms apply to these weights. "
        "The weights' metadata names the identities that they were trained and selected on. "
        "iCartoonFace is by Zheng et al. (2020), and the method follows Bamman et al. (2026).",
        limits=limits,
        snippet=embedding_lines(f"{folder_of(params.trained[-1])}/{BEST_WEIGHTS}", model, setup.preparation),
        params=params.model_dump(mode="json") | vars(setup),
        base_model=size.repository if size else None,
        sample=params.is_sample,
    )
