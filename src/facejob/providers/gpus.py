"""One naming of GPUs for every provider."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from facejob.base.errors import FacejobError
from facejob.base.text import nearest
from facejob.records.hosts import Offer

_DATA_CENTRE = "t4 l4 l40 l40s a10 a30 a40 a100 h100 h200 b200 b300 v100 a4000 a4500 a5000 a6000 rtx6000ada"
FAMILIES = [*_DATA_CENTRE.split(), "rtxpro6000", "rtx3090", "rtx4080", "rtx4090", "rtx5080", "rtx5090"]
SLICE = "mig"
"""Ends the family of a part of a card: `a100mig`."""
_ANY = ("cheap", "any")
_TURING, _BLACKWELL = 750, 1000
_BY_NAME = {
    700: r"\b([vpkm]\d{1,4}|gtx|g[pv]100|titan [xv]p?)\b",
    _BLACKWELL: r"\b(g?b[23]00|rtx ?50[5-9]0|rtx ?pro|blackwell)\b",
}

LIST_PRICES = [
    Offer.model_construct(
        provider="hf",
        id=flavor,
        gpu=gpu,
        gpu_count=1,
        gpu_memory_gb=gb,
        usd_per_hour=usd,
        boot_seconds=120,
        listed_on="2026-08",
    )
    for flavor, gpu, gb, usd in [
        ("t4-small", "t4", 16, 0.40),
        ("l4x1", "l4", 24, 0.80),
        ("a10g-small", "a10", 24, 1.00),
        ("a100-large", "a100", 80, 2.50),
        ("h200", "h200", 141, 5.00),
    ]
]
"""Hugging Face Jobs' published prices, for a dry run without an account."""


def family_of(name: str) -> str:
    """`NVIDIA A100-SXM4-80GB` and `A100 PCIE` are both `a100`."""
    text = name.lower().replace("a10g", "a10").replace(SLICE, f" {SLICE} ")
    words = re.sub(r"nvidia|geforce|tesla|[-_]", " ", text).split()
    spans = ("".join(words[start:end]) for start in (0, 1) for end in range(len(words), start, -1))
    known = (f for span in spans for f in (span, f"rtx{span}") if f in FAMILIES)
    return next(known, "".join(words).partition(SLICE)[0]) + SLICE * (SLICE in words)


def capability_of(name: str) -> int | None:
    """100 times its compute capability, roughly, if the name shows that it is very old or very new."""
    words = re.sub("[-_]", " ", name.lower())
    return next((capability for capability, pattern in _BY_NAME.items() if re.search(pattern, words)), None)


@dataclass(frozen=True)
class GpuRequest:
    family: str | None = None
    memory_gb: int = 0
    count: int = 1

    @classmethod
    def parse(cls, text: str) -> "GpuRequest":
        found = re.fullmatch(r"(.*?)(?:(?:^|[- ])([0-9]+) ?gb\+?)?(?::([0-9]+))?", text.strip().lower(), re.S)
        assert found
        family = None if found[1] in (*_ANY, "") else family_of(found[1])
        if family is not None and family.removesuffix(SLICE) not in FAMILIES:
            raise FacejobError(
                f"there is no GPU called {found[1]}. {nearest(found[1], [*FAMILIES, 'cheap'])} "
                "A minimum of memory is written 40gb or a100-80gb, and a count h100:2."
            )
        if not 1 <= int(found[3] or 1) <= 16:
            raise FacejobError(f"--gpu {text} asks for {found[3]} GPUs. A host has 1 to 16.")
        return cls(family, int(found[2] or 0), int(found[3] or 1))

    def fits(self, offer: Offer) -> bool:
        """A slice fits only if it is named."""
        is_right = offer.gpu == self.family if self.family else not offer.gpu.endswith(SLICE)
        return is_right and offer.gpu_count == self.count and self.has_room(offer.gpu_memory_gb)

    def has_room(self, memory_gb: float) -> bool:
        return memory_gb >= self.least_memory_gb

    @property
    def least_memory_gb(self) -> float:
        return 0.93 * self.memory_gb  # A 48 GB card may report 45.

    def capabilities(self, cuda: str, pins: Iterable[str] = ()) -> range:
        """Those that the job's wheels have code for, in hundredths. Most lack any before Turing, and CUDA 13 all."""
        runtimes = (re.match(r"nvidia-cuda-runtime(?:-cu\d+)?==(\d+)\.(\d+)", pin) for pin in pins)
        is_old = any((int(found[1]), int(found[2])) < (12, 8) for found in runtimes if found)
        may_be_old = self.family and int(cuda.partition(".")[0]) < 13
        return range(0 if may_be_old else _TURING, _BLACKWELL if is_old else 10_000)
