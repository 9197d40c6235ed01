"""deepid's original recipe as a plain loop: all the data on the device, fp32, and a second forward pass for the error.

Eager PyTorch stands in for the original's Theano. The split is drawn by the job's own code.
"""

import math
import os

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from facejob.jobs.common.contract import inputs, write_json
from facejob.jobs.common.outputs.plots import plot_curves
from facejob.jobs.common.shuffling import shuffled
from facejob.jobs.common.vision.listing import list_identities
from facejob.jobs.deepid.data import crop, draw
from facejob.jobs.deepid.definition import Params

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BATCH = 500


class Network(nn.Module):
    def __init__(self, people: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(*sizes) for sizes in ((3, 20, 4), (20, 40, 3), (40, 60, 3), (60, 80, 2)))
        self.hidden, self.classifier = nn.Linear(2160, 160), nn.Linear(160, people)
        for layer, pooling in zip([*self.convs, self.hidden], (4, 4, 4, 1, 1), strict=True):
            bound = math.sqrt(6 / (layer.weight[0].numel() + layer.weight[:, 0].numel() / pooling))
            nn.init.uniform_(layer.weight, -bound, bound)
            nn.init.zeros_(layer.bias)
        for parameter in self.classifier.parameters():
            nn.init.zeros_(parameter)

    def features(self, x: Tensor) -> Tensor:
        for conv in self.convs[:3]:
            x = F.max_pool2d(conv(x), 2).relu()
        return self.hidden(torch.cat([x.flatten(1), self.convs[3](x).relu().flatten(1)], 1)).relu()

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.features(x))


def load(params: Params) -> dict[str, tuple[Tensor, Tensor]]:
    root = inputs()["data"]
    splits = [
        draw(shuffled((str(p.relative_to(root)) for p in paths), params.seed, lambda n: n.rpartition(".")[0]), params)
        for paths in list_identities(root).values()
    ]
    parts = {}
    for part in "train", "val":
        rows = [(name, label) for label, split in enumerate(filter(None, splits)) for name in split[part]]
        pixels = np.stack([np.asarray(crop(Image.open(root / name))).transpose(2, 0, 1) for name, _ in rows])
        labels = torch.tensor([label for _, label in rows], device=DEVICE)
        parts[part] = torch.from_numpy(np.ascontiguousarray(pixels, np.float32)).to(DEVICE), labels
    return parts


@torch.no_grad()
def error(model: Network, images: Tensor, labels: Tensor) -> float:
    return (torch.cat([model(batch).argmax(1) for batch in images.split(BATCH)]) != labels).float().mean().item()


def retrieval(name: str, queries: Tensor, labels: Tensor, gallery: Tensor, gallery_labels: Tensor) -> dict[str, float]:
    hits = gallery_labels[(F.normalize(queries) @ F.normalize(gallery).T).topk(10).indices] == labels[:, None]
    return {f"{name}_top{n}": hits[:, :n].any(1).float().mean().item() for n in (1, 5, 10)} | {
        f"{name}_ap{n}": hits[:, :n].float().mean().item() for n in (1, 5, 10)
    }


def main() -> None:
    params = Params.model_validate_json(os.environ["FACEJOB_PARAMS"])
    torch.manual_seed(params.seed)
    (images, labels), (val_images, val_labels) = load(params).values()
    model = Network(int(labels.max()) + 1).to(DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), params.lr)
    batches = torch.randperm(len(labels)).split(BATCH)[: len(labels) // BATCH]
    history = []
    for epoch in range(1, (params.epochs or 20) + 1):
        errors = []
        for batch in batches:
            optimizer.zero_grad()
            F.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
            errors.append(error(model, images[batch], labels[batch]))
        history.append({"epoch": epoch, "train": np.mean(errors), "val": error(model, val_images, val_labels)})
        print(history[-1], flush=True)
        torch.save(model.state_dict(), "model.pt")
    plot_curves("error_curves.png", history, "epoch", {"error": ["train", "val"]})

    with torch.no_grad():
        known, asked = (torch.cat([model.features(b) for b in part.split(BATCH)]) for part in (images, val_images))
    metrics = retrieval("deepid", asked, val_labels, known, labels)
    mean = images.flatten(1).mean(0)
    known, asked = images.flatten(1) - mean, val_images.flatten(1) - mean
    # scikit-learn would choose this randomised solver too, which is several times faster than an exact one.
    axes = torch.pca_lowrank(known, 170, center=False, niter=7)[2][:, :160]
    metrics |= retrieval("pca", asked @ axes, val_labels, known @ axes, labels)
    write_json("metrics.json", {**metrics, "val_error": history[-1]["val"]})


if __name__ == "__main__":
    main()
