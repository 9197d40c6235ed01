"""face_or_not's recipe as a plain loop: eager fp32, and Pillow for every image in every epoch.

It runs under the job contract, on a folder whose manifest.csv gives path, label and split.
"""

import copy
import csv
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms
from torchvision.models import resnet18

from facejob.jobs.common.outputs.plots import plot_confusion, plot_curves, plot_images
from facejob.jobs.face_or_not import hub
from facejob.jobs.face_or_not.params import Params

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
LOSS = nn.CrossEntropyLoss(label_smoothing=0.05)
AUGMENT = [
    transforms.RandomResizedCrop(128, scale=(0.85, 1), ratio=(0.9, 1.1)),
    transforms.RandomHorizontalFlip(),
    transforms.ColorJitter(0.15, 0.15, 0.1),
]
TO_INPUT = [transforms.ToTensor(), transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]


class Images(Dataset[tuple[Tensor, int]]):
    def __init__(self, root: Path, split: str) -> None:
        with (root / "manifest.csv").open(newline="") as file:
            rows = [row for row in csv.DictReader(file) if row["split"] == split]
        self.paths = [root / row["path"] for row in rows]
        self.labels = [int(row["label"] == "face") for row in rows]
        self.transform = transforms.Compose([*(AUGMENT if split == "train" else []), *TO_INPUT])

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.transform(Image.open(self.paths[index]).convert("RGB")), self.labels[index]


def small_cnn() -> nn.Module:
    layers: list[nn.Module] = []
    for before, after in (3, 32), (32, 64), (64, 128), (128, 192):
        conv = nn.Conv2d(before, after, 3, padding=1, bias=False)
        layers += [conv, nn.BatchNorm2d(after), nn.ReLU(inplace=True), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.2), nn.Linear(192, 2))


def pretrained_resnet() -> nn.Module:
    model = resnet18()
    model.load_state_dict(load_file(os.environ.get("FACEJOB_INPUT_WEIGHTS") or hub.download_weights()))
    model.requires_grad_(False)
    model.fc = nn.Sequential(nn.Dropout(0.2), nn.Linear(512, 2))
    return model


def run_epoch(
    model: nn.Module, loader: DataLoader[Any], optimizer: torch.optim.Optimizer | None = None
) -> tuple[float, float, list[int]]:
    """Loss, accuracy and the predicted labels."""
    total, correct, predicted = 0.0, 0, []
    for images, labels in loader:
        images, labels = images.to(DEVICE), labels.to(DEVICE)
        with torch.set_grad_enabled(optimizer is not None):
            logits = model(images)
            loss = LOSS(logits, labels)
        if optimizer:
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        total += loss.item() * len(labels)
        correct += int((logits.argmax(1) == labels).sum())
        predicted += logits.argmax(1).tolist()
    return total / len(predicted), correct / len(predicted), predicted


def train(model: Any, loaders: dict[str, DataLoader[Any]], params: Params, last_epoch: int) -> tuple[list[Any], float]:
    """Train, and load the best epoch. Returns the history and the best epoch's validation loss."""
    if params.model == "cnn":
        stages = [(params.epochs, [(model, 1e-3)], True)]
    else:
        stages = [
            (params.head_epochs, [(model.fc, 1e-3)], False),
            (params.epochs - params.head_epochs, [(model.fc, 5e-4), (model.layer4, 1e-4)], True),
        ]
    history: list[dict[str, float]] = []
    best_score, best_weights = (-1.0, 0.0), {}
    for epochs, rates, cosine in stages:
        groups = [{"params": part.requires_grad_().parameters(), "lr": rate} for part, rate in rates]
        optimizer = torch.optim.AdamW(groups, weight_decay=1e-4)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
        for _ in range(min(epochs, last_epoch - len(history))):
            for part, _ in rates:
                part.train()
            train_loss, _, _ = run_epoch(model, loaders["train"], optimizer)
            loss, accuracy, _ = run_epoch(model.eval(), loaders["validation"])
            history.append({"epoch": len(history) + 1, "train_loss": train_loss, "validation_loss": loss})
            print(history[-1], flush=True)
            if cosine:
                schedule.step()
            if (accuracy, -loss) > best_score:
                best_score, best_weights = (accuracy, -loss), copy.deepcopy(model.state_dict())
                torch.save(best_weights, "best.pt")
    model.load_state_dict(best_weights)
    return history, -best_score[1]


def main() -> None:
    given = json.loads(os.environ["FACEJOB_PARAMS"])
    last_epoch, params = given.pop("last_epoch"), Params(**given)
    torch.manual_seed(params.seed)
    torch.backends.cudnn.deterministic = True
    root = Path(os.environ["FACEJOB_INPUT_DATA"])
    sets = {split: Images(root, split) for split in ("train", "validation", "test")}
    loaders = {
        split: DataLoader(images, params.batch_size, split == "train", num_workers=2, pin_memory=DEVICE.type == "cuda")
        for split, images in sets.items()
    }
    model = (small_cnn() if params.model == "cnn" else pretrained_resnet()).to(DEVICE).eval()
    history, validation_loss = train(model, loaders, params, last_epoch)
    _, accuracy, predicted = run_epoch(model, loaders["test"])

    counts = np.zeros((2, 2), int)
    np.add.at(counts, (sets["test"].labels, predicted), 1)
    shown = sets["test"].paths[:16]
    plot_curves("curves.png", history, "epoch", {"loss": ["train_loss", "validation_loss"]})
    plot_confusion("confusion_matrix.png", counts.tolist(), ["no_face", "face"])
    plot_images("grid.png", [np.asarray(Image.open(path)) for path in shown], [path.name for path in shown])
    metrics = {"test_accuracy": accuracy, "validation_loss": validation_loss, "epochs_run": len(history)}
    Path("metrics.json").write_text(json.dumps(metrics))


if __name__ == "__main__":
    main()
