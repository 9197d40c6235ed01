"""Drawn images and random weights, of the real ones' sizes. Each is made when it is first asked for."""

import random
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw

from facejob.jobs.common.cpus import usable_cpus
from facejob.jobs.common.networks.iresnet import IResNet
from facejob.jobs.common.training.checkpoint import save_weights
from facejob.jobs.common.vision.drawn_faces import draw_faces
from facejob.jobs.icartoon.dinov2 import DinoV2
from facejob.jobs.icartoon.sizes import SIZES

Album = tuple[list[Path], int | None, int, int]
"""Files to draw, their person or None for no face, their side, and the face's margin."""


@cache
def _grain(side: int) -> Image.Image:
    return Image.fromarray(np.random.default_rng(0).integers(256, size=(side, side, 3), dtype=np.uint8))


def _shapes(chance: random.Random) -> Image.Image:
    image = Image.new("RGB", (48, 48), tuple(chance.choices(range(130, 200), k=3)))
    for x, y, width, height in (chance.choices(range(30), k=4) for _ in range(6)):
        ImageDraw.Draw(image).ellipse((x, y, x + width, y + height), tuple(chance.choices(range(230), k=3)))
    return image


def _draw(album: Album) -> None:
    paths, person, side, margin = album
    paths[0].parent.mkdir(parents=True, exist_ok=True)
    chance = random.Random(paths[0].name)
    images = iter(lambda: _shapes(chance), None) if person is None else draw_faces(person, margin=margin)
    for path, image in zip(paths, images, strict=False):
        # Grain makes a file as slow to decode as a photo.
        Image.blend(image.resize((side, side), Image.Resampling.BILINEAR), _grain(side), 0.06).save(path, quality=88)


def _draw_all(albums: Sequence[Album]) -> None:
    if sum(len(paths) for paths, *_ in albums) < 2000:
        list(map(_draw, albums))
    else:
        with ProcessPoolExecutor(usable_cpus(), get_context("fork")) as pool:
            list(pool.map(_draw, albums, chunksize=4))


class Generated:
    def __init__(self, root: Path, *, small: bool) -> None:
        self.root, self.small = root, small
        self._lock = threading.Lock()
        root.mkdir(parents=True)

    def _once(self, name: str, make: Callable[[Path], object]) -> Path:
        with self._lock:
            if not (self.root / name).exists():
                torch.manual_seed(0)
                make(self.root / name)
        return self.root / name

    def face_or_not(self, count: int) -> Path:
        def make(root: Path) -> None:
            splits = ["validation", "test", *["train"] * 8]
            rows = [(f"{label}/{n}.jpg", label, n) for label in ("face", "no_face") for n in range(count // 2)]
            _draw_all([([root / path], n if label == "face" else None, 128, 0) for path, label, n in rows])
            lines = (f"{path},{label},{splits[n % 10]}\n" for path, label, n in rows)
            (root / "manifest.csv").write_text("path,label,split\n" + "".join(lines))

        return self._once(f"face_or_not{count}", make)

    def icartoonface(self, identities: int, images: int) -> Path:
        def make(root: Path) -> None:
            train, test = root / "icartoonface_rectrain", root / "icartoonface_rectest"
            known = [([train / f"{n}/{i}.jpg" for i in range(images)], n, 300, 6) for n in range(identities)]
            tested = [([test / f"{n}_{i}.jpg" for i in range(4)], 10_000 + n, 300, 6) for n in range(10)]
            _draw_all(known + tested)
            boxes = [f"{path.relative_to(train)} 50 50 250 250\n" for paths, *_ in known for path in paths]
            (root / "icartoonface_rectrain_det.txt").write_text("".join(boxes))
            listed = [
                f"{path.name} 50 50 250 250 {n if n < 8 else -1}\n"
                for n, (paths, *_) in enumerate(tested)
                for path in paths
            ]
            (root / "icartoonface_rectest_info.txt").write_text("".join(listed))

        return self._once(f"icartoonface{identities}x{images}", make)

    def videos(self, people: int) -> Path:
        def make(root: Path) -> None:
            _draw_all([([root / f"{n}/0/{i}.jpg" for i in range(25)], n, 160, 24) for n in range(people)])

        return self._once(f"videos{people}", make)

    def resnet18(self) -> Path:
        from torchvision.models import resnet18

        return self._once("resnet18.safetensors", lambda path: save_weights(path, _calibrated(resnet18(), 128)))

    def iresnet50(self) -> Path:
        return self._once("iresnet50.safetensors", lambda path: save_weights(path, _calibrated(IResNet(), 112)))

    def dinov2(self) -> Path:
        return self._once(
            "dinov2.safetensors", lambda path: save_weights(path, DinoV2(SIZES["vits14"], 224).state_dict())
        )


@torch.no_grad()
def _calibrated(network: torch.nn.Module, side: int) -> dict[str, torch.Tensor]:
    """With the batch statistics of a few faces, without which a deep random network's values explode."""
    for module in network.modules():
        if hasattr(module, "running_mean"):
            module.momentum = 1
    faces = [np.asarray(next(draw_faces(person)).resize((side, side))) for person in range(8)]
    network(torch.from_numpy(np.stack(faces)).permute(0, 3, 1, 2) / 127.5 - 1)
    return network.state_dict()
