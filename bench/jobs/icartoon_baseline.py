"""icartoon's identity training and test scoring as plain loops, on iCartoonFace's layout.

Eager PyTorch and timm's DINOv2-S, with Pillow for every image in every pass. Training is fp16 with loss scaling on a
GPU and fp32 on a CPU, and evaluation is fp32. The lists and the split are read by the job's own code.
"""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Sequence

import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from facejob.jobs.common.contract import inputs, write_json
from facejob.jobs.common.networks.arcface import ArcFace
from facejob.jobs.common.vision.augment import IMAGENET_MEAN, IMAGENET_STD
from facejob.jobs.icartoon.faces import padded
from facejob.jobs.icartoon.layouts import Face, read_identities, read_official_test
from facejob.jobs.icartoon.params import DEFAULT_PADDING, Params
from facejob.jobs.icartoon.splits import split_identities

GPU = torch.cuda.is_available()
DEVICE = "cuda" if GPU else "cpu"
SIDE = 224
TO_INPUT = [transforms.ToTensor(), transforms.Normalize(IMAGENET_MEAN, IMAGENET_STD)]
FOR_TRAINING = transforms.Compose(
    [
        transforms.RandomResizedCrop(SIDE, scale=(0.6, 1)),
        transforms.RandomHorizontalFlip(),
        transforms.ColorJitter(0.3, 0.3, 0.2),
        *TO_INPUT,
    ]
)
FOR_EVALUATION = transforms.Compose([transforms.Resize((256, 256)), *TO_INPUT])


class Faces(Dataset[tuple[Tensor, int]]):
    def __init__(self, faces: Sequence[Face], transform: Callable[[Image.Image], Tensor]) -> None:
        self.faces, self.transform = faces, transform
        self.classes = {name: number for number, name in enumerate(dict.fromkeys(face.identity for face in faces))}

    def __len__(self) -> int:
        return len(self.faces)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        face = self.faces[index]
        image = Image.open(face.path).convert("RGB")
        if face.box:
            image = image.crop(padded(face.box, DEFAULT_PADDING, image.size))
        return self.transform(image), self.classes[face.identity]


@torch.no_grad()
def embed(model: nn.Module, faces: Sequence[Face], workers: int) -> tuple[Tensor, Tensor]:
    model.eval()
    embeddings, labels = [], []
    for images, numbers in DataLoader(Faces(faces, FOR_EVALUATION), 128, num_workers=workers, pin_memory=GPU):
        embeddings.append(F.normalize(model(F.interpolate(images.to(DEVICE), SIDE, mode="bilinear"))).cpu())
        labels.append(numbers)
    return torch.cat(embeddings), torch.cat(labels)


def dev_mrr(model: nn.Module, faces: Sequence[Face]) -> float:
    embeddings, labels = embed(model, faces, workers=4)
    reciprocals = []
    for label in labels.unique():
        first, second = embeddings[labels == label][:2]
        others = embeddings[labels != label]
        reciprocals += [1 / (1 + int((others @ probe > first @ second).sum())) for probe in (first, second)]
    return sum(reciprocals) / len(reciprocals)


def train(model: nn.Module, params: Params) -> float:
    """Leaves the best weights in the model, and returns their dev MRR."""
    faces, dev, _ = split_identities(read_identities(inputs()["data"]), params.seed, params.dev_fraction, 0)
    images = Faces(faces, FOR_TRAINING)
    loader = DataLoader(images, params.batch_size, shuffle=True, drop_last=True, num_workers=4, pin_memory=GPU)
    head = ArcFace(model.num_features, len(images.classes)).to(DEVICE)
    groups = [{"params": model.parameters(), "lr": params.lr}, {"params": head.parameters(), "lr": params.head_lr}]
    optimizer = torch.optim.AdamW(groups, weight_decay=params.weight_decay)
    steps = params.epochs * len(loader)
    warmup = min(params.warmup_steps, steps // 4)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer,
        lambda n: (n + 1) / warmup if n < warmup else (1 + math.cos(math.pi * (n - warmup) / (steps - warmup))) / 2,
    )
    scaler = torch.amp.GradScaler(DEVICE, enabled=GPU)
    best = dev_mrr(model, dev)
    torch.save(model.state_dict(), "backbone_best.pth")
    for step, (batch, labels) in enumerate((batch for _ in range(params.epochs) for batch in loader), 1):
        with torch.autocast(DEVICE, torch.float16, enabled=GPU):
            loss = head(model.train()(batch.to(DEVICE)), labels.to(DEVICE))
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        norm = nn.utils.clip_grad_norm_([*model.parameters(), *head.parameters()], 5)
        scaler.step(optimizer)
        scaler.update()
        schedule.step()
        print(f"step {step}: loss {loss.item():.3f}, gradient norm {norm.item():.1f}")
        if (step % params.eval_every == 0 or step == steps) and (mrr := dev_mrr(model, dev)) > best:
            best = mrr
            torch.save(model.state_dict(), "backbone_best.pth")
    torch.save(model.state_dict(), "backbone_last.pth")
    model.load_state_dict(torch.load("backbone_best.pth"))
    return best


def rank1(model: nn.Module, faces: Sequence[Face]) -> float:
    identities = defaultdict(list)
    for face in faces:
        identities[face.identity].append(face)
    distractors, _ = embed(model, identities.pop(None), workers=8)
    correct = total = 0
    for own in identities.values():
        embeddings, _ = embed(model, own, workers=8)
        to_beat = (embeddings @ distractors.T).amax(1, keepdim=True)
        correct += int((embeddings @ embeddings.T > to_beat).fill_diagonal_(False).sum())
        total += len(own) * (len(own) - 1)
    return correct / total


def main() -> None:
    params = Params.model_validate_json(os.environ["FACEJOB_PARAMS"])
    torch.manual_seed(params.seed)
    overlay = {"file": str(inputs()["dinov2"])} if "dinov2" in inputs() else None
    name = "vit_small_patch14_dinov2.lvd142m"
    model = timm.create_model(name, pretrained=True, img_size=SIDE, pretrained_cfg_overlay=overlay).to(DEVICE)
    metrics = {"fine_tuned_best_dev_mrr": train(model, params)} if params.trained else {}
    write_json("metrics.json", {**metrics, "rank1": rank1(model, read_official_test(inputs()["data"]) or [])})


if __name__ == "__main__":
    main()
