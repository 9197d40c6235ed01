"""What the model card says."""

from collections.abc import Mapping
from typing import Any

import torch

from facejob.jobs.common.card import ModelCard, as_text
from facejob.jobs.face_or_not import hub
from facejob.jobs.face_or_not.params import Params
from facejob.jobs.face_or_not.sources import Origin

_NETWORKS = {
    "resnet18": "model = resnet18(num_classes=2)",
    "cnn": """layers = []
for before, after in (3, 32), (32, 64), (64, 128), (128, 192):
    conv = nn.Conv2d(before, after, 3, padding=1, bias=False)
    layers += [conv, nn.BatchNorm2d(after), nn.MaxPool2d(2), nn.ReLU()]
model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(192, 2))""",
}
_IMPORTS = {"resnet18": "from torchvision.models import resnet18", "cnn": "from torch import nn"}
_SNIPPET = """
import torch
from PIL import Image, ImageOps
from safetensors.torch import load_file
{imports}
from torchvision.transforms.functional import normalize, to_tensor

{network}
model.load_state_dict(load_file("model.safetensors"))
model.eval()


@torch.no_grad()
def face_probability(path):
    image = ImageOps.exif_transpose(Image.open(path)).convert("RGBA")
    image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    pixels = to_tensor(image.resize((128, 128), Image.Resampling.BILINEAR))
    pixels = normalize(pixels, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    return model(pixels[None]).softmax(1)[0, 1].item()
"""

_DATA_NAMES = {"hub": hub.DATASET, "own": "The trainer's own images", "sample": "scikit-image's LFW subset"}
_CREDITS = {
    "hub": f"[{hub.DATASET}](https://huggingface.co/datasets/{hub.DATASET}) at revision "
    f"`{hub.DATASET_REVISION}`: crops from the validation set of Open Images V7. The photos are under "
    "CC BY 2.0 and the annotations under CC BY 4.0. The data set names each photo's author.",
    "own": "Images supplied by whoever ran the job, who did not state their origin or terms.",
    "sample": "The `lfw_subset` sample of scikit-image: 100 faces and 100 patches of background, grey and "
    "25 pixels square, from Labeled Faces in the Wild (Huang, Ramesh, Berg and Learned-Miller, 2007).",
}
_DATA_LIMITS = {
    "hub": "Faces were cropped around their box and non-faces from the photo's centre, so the model may "
    "use framing as a cue. Some labels are wrong.",
    "own": "The scores hold for images like the training data. If the two labels come from different "
    "collections, the model may have learned the collection. Only identical images and repeated "
    "source ids were checked for leaks.",
    "sample": "It has seen only a few tiny grey crops, and is of no use on photographs.",
}
_SCORES = (
    "test_accuracy",
    "test_accuracy_low",
    "test_accuracy_high",
    "test_precision",
    "test_recall",
    "test_f1",
    "test_loss",
    "validation_accuracy",
)


def model_card(params: Params, origin: Origin, metrics: Mapping[str, Any], *, from_hub: bool) -> ModelCard:
    """`from_hub` says that training started from the default pretrained weights."""
    pretrained = params.model == "resnet18"
    network = "A fine-tuned ResNet18" if pretrained else "A small CNN, trained from scratch,"
    return ModelCard(
        job="face_or_not",
        title=f"face_or_not ({params.model})",
        summary=f"{network} that tells whether an image shows a human face. It has "
        f"{metrics['parameters']:,} parameters, takes 128 x 128 RGB, and gives the logits of `no_face` and "
        f"`face`. Epoch {metrics['best_epoch']} of {metrics['epochs_run']} was selected on the validation "
        "split and then tested once.",
        task="image-classification",
        metrics={name: metrics[name] for name in _SCORES},
        data_name=_DATA_NAMES[origin],
        data=f"{as_text(params.credit) if origin == 'own' and params.credit else _CREDITS[origin]}\n\n"
        f"The splits have {metrics['train_images']:,} training, {metrics['validation_images']:,} "
        f"validation and {metrics['test_images']:,} test images.",
        limits=[
            _DATA_LIMITS[origin],
            "It judges a whole crop. It does not locate faces or identify people.",
            "Accuracy was not measured by age, gender or skin tone.",
            "Label smoothing pulls its probabilities towards 0.5, so they are not calibrated.",
        ],
        snippet=_SNIPPET.format(imports=_IMPORTS[params.model], network=_NETWORKS[params.model]),
        params=params.model_dump(exclude={"credit", "sample", *(() if pretrained else ("head_epochs",))}),
        provenance={
            "Device": metrics["device"],
            "PyTorch": torch.__version__,
            "Data SHA-256 (pixels, labels and splits)": metrics["data_sha256"],
            "Pretrained weights": f"{hub.WEIGHTS} at {hub.WEIGHTS_REVISION}" if from_hub else None,
            "Pretrained weights SHA-256": metrics.get("pretrained_sha256"),
        },
        hub_dataset=hub.DATASET if origin == "hub" else None,
        base_model=hub.WEIGHTS if from_hub else None,
        figures=["curves.png", "confusion_matrix.png"],
        sample=params.sample,
    )
