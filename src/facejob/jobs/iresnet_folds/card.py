"""What the model card says."""

from facejob.jobs.common.card import ModelCard
from facejob.jobs.common.networks.card_lines import IRESNET, embedding_lines
from facejob.jobs.iresnet_folds.backbones import preparation_for
from facejob.jobs.iresnet_folds.params import Params

_RESNET18 = """from torchvision.models import resnet18

model = resnet18().eval()
model.fc = torch.nn.Identity()
model.load_state_dict(weights)
"""


def model_card(params: Params, weights: str, people: int) -> ModelCard:
    model = _RESNET18 if params.backbone == "resnet18" else IRESNET
    return ModelCard(
        job="iresnet_folds",
        title=f"Adapted face embeddings ({params.backbone})",
        summary="Each folder under `models` has a backbone adapted with ArcFace on one mix of male and female faces, "
        "for one fold and seed. Their error rates and intervals are in the study's `bootstrap_intervals.csv`.",
        task="image-feature-extraction",
        metrics={},
        data_name="Synthetic textures" if params.synthetic else "Faces given to the run",
        data=f"A study of {people:,} people, whose images were supplied by whoever ran the job. The terms of those "
        "images and of the starting weights apply. Each file's metadata names the people that it was adapted on.",
        limits=[
            "The models were made to compare gender mixes, and some are skewed on purpose.",
            "They take faces that are cropped as the study's were. Nothing is detected or aligned.",
            *([f"This is not the iResNet50 study: {params.caveat}."] if params.caveat else []),
        ],
        snippet=embedding_lines(weights, model, preparation_for(params.backbone)),
        params=params.binding_settings(),
        sample=params.synthetic,
    )
