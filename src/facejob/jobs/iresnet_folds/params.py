"""The study's settings, grouped by the stage whose results they shape."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, StringConstraints, field_validator, model_validator

from facejob.jobs.definition import EXPORT_ONNX, JobError, JobParams

BASELINE = "M0"
EVERYONE = "MALL"
PAIRED_ROLES = ("select", "operate", "test")

Share = Annotated[float, Field(gt=0, lt=1)]
Condition = Annotated[str, StringConstraints(pattern=r"^M(0|ALL|100|[1-9][0-9]?)$")]
Population = Annotated[str, StringConstraints(pattern=r"^(natural|balanced|[1-9]\d{0,9}:[1-9]\d{0,9})$")]
Seed = Annotated[int, Field(ge=0, lt=2**32)]


class Cell(NamedTuple):
    """One evaluated model. The baseline is not trained, so it has no seed."""

    condition: str
    fold: int
    seed: int | None

    @property
    def name(self) -> str:
        return f"{self.condition}_fold{self.fold}" + ("" if self.seed is None else f"_seed{self.seed}")


class Design(JobParams):
    synthetic: bool = Field(False, description="Use generated textures instead of the data input.")
    folds: int = Field(3, ge=2, le=20, description="Outer test folds.")
    seeds: tuple[Seed, ...] = Field((42, 43, 44), min_length=1, description="Training seeds.")
    conditions: tuple[Condition, ...] = Field(
        (BASELINE, "M25", "M50", "M75", EVERYONE),
        description="M0 is not adapted, M25 is adapted on 25% males, MALL on every fit person.",
    )
    people_per_condition: int | None = Field(
        None, ge=2, description="People in each percentage condition. Default: as many as the fold allows."
    )
    split_seed: Seed = Field(42, description="Seed of the outer folds and of the pairs.")
    operate_share: Share = Field(0.25, description="Share of the non-test people used for calibration.")
    select_share: Share = Field(0.2, description="Share of the people then left used for validation.")
    max_images: int | None = Field(None, ge=2, description="Keep at most this many images of a person.")
    genuine_cap: int = Field(50, ge=1, le=1000, description="Most genuine comparisons per person.")
    impostor_cap: int = Field(4, ge=1, le=100, description="Most comparisons per pair of people.")


class Training(JobParams):
    backbone: Literal["iresnet50", "resnet18", "tiny"] = Field(
        "iresnet50", description="resnet18 (ImageNet weights) and tiny (random) are stand-ins."
    )
    checkpoint_sha256: str = Field(
        "", pattern=r"^([0-9a-f]{64})?$", description="SHA-256 that the checkpoint input must have."
    )
    precision: Literal["fp32", "tf32", "bf16", "fp16"] = Field(
        "fp32", description="Of training; embedding is always fp32."
    )
    updates: int = Field(2000, ge=1, description="Optimiser updates per fit.")
    batch_size: int = Field(64, ge=1, description="Images per update.")
    microbatch: int = Field(32, ge=1, description="Images per forward pass; gradients are accumulated.")
    backbone_lr: float = Field(1e-3, gt=0, description="Peak learning rate of the backbone.")
    head_lr: float = Field(1e-2, gt=0, description="Peak learning rate of the ArcFace class weights.")
    warmup: int = Field(100, ge=0, description="Updates of linear warm-up before the cosine decay.")
    momentum: float = Field(0.9, ge=0, lt=1, description="SGD momentum.")
    weight_decay: float = Field(5e-4, ge=0, description="SGD weight decay.")
    scale: float = Field(64, gt=0, description="ArcFace scale.")
    margin: float = Field(0.5, ge=0, le=1.5, description="ArcFace margin, in radians.")


class Analysis(JobParams):
    targets: tuple[Share, ...] = Field((1e-2, 1e-3), min_length=1, description="Target false-positive rates.")
    populations: tuple[Population, ...] = Field(
        ("natural", "balanced"), min_length=1, description="natural, balanced, or counts as MALES:FEMALES."
    )
    replicates: int = Field(2000, ge=2, le=20_000, description="Bootstrap replicates.")
    draws: int = Field(100, ge=2, le=20_000, description="Balanced subsamples for the sensitivity check.")
    analysis_seed: Seed = Field(42, description="Seed of the bootstrap and of the subsamples.")


class Params(Analysis, Training, Design):
    stage: Literal["all", "prepare", "fit", "summarize"] = Field("all", description="The part to run.")
    condition: Condition | None = Field(None, description="stage=fit: the condition.")
    fold: int | None = Field(None, ge=0, description="stage=fit: the fold, from 0.")
    seed: Seed | None = Field(None, description="stage=fit: one of seeds. M0 takes none.")
    frozen: bool = Field(False, description="The settings are final: calibrate and score the test folds.")
    identity_audit: bool = Field(False, description="You have checked that no person has two ids.")
    preprocessing_checked: bool = Field(False, description="You have checked the crops suit the checkpoint.")
    stop_after: int | None = Field(None, ge=1, description="stage=fit: pause after this many more updates.")
    checkpoint_every: int = Field(500, ge=1, description="Updates between resumable checkpoints.")
    export_onnx: bool = Field(False, description=EXPORT_ONNX)
    checkpoint_source: str = Field("", description="Where the checkpoint input came from, for the record.")

    @field_validator("checkpoint_sha256", mode="before")
    @classmethod
    def _lower_case(cls, digest: object) -> object:
        return digest.strip().lower() if isinstance(digest, str) else digest

    @model_validator(mode="after")
    def _check_lists(self) -> Self:
        for name in ("seeds", "conditions", "targets", "populations"):
            values = getattr(self, name)
            if len(set(values)) < len(values):
                raise ValueError(f"{name} lists a value twice")
        if BASELINE not in self.conditions:
            raise ValueError(f"conditions must include {BASELINE}, which every fit is paired with")
        return self

    def settings(self, *groups: type[JobParams]) -> dict[str, Any]:
        return self.model_dump(mode="json", include={name for group in groups for name in group.model_fields})

    def binding_settings(self) -> dict[str, Any]:
        """What an evaluation holds later runs to. Once test scores exist, that includes the analysis."""
        frozen = {"frozen": True, **self.settings(Analysis)} if self.frozen else {}
        return self.settings(Design, Training) | frozen

    def changes_from(self, recorded: Mapping[str, Any]) -> str:
        """Name each recorded setting that has changed, with both values as `-p` takes them."""

        def typed(value: object) -> str:
            if isinstance(value, list):
                return ",".join(map(str, value))
            return "unset" if value in (None, "") else str(value)

        current = self.model_dump(mode="json")
        return "; ".join(
            f"{name} was {typed(value)} and is now {typed(current.get(name))}"
            for name, value in recorded.items()
            if current.get(name) != value
        )

    def cells(self) -> list[Cell]:
        return [
            Cell(condition, fold, seed)
            for fold in range(self.folds)
            for condition in self.conditions
            for seed in ((None,) if condition == BASELINE else self.seeds)
        ]

    def chosen_cell(self) -> Cell:
        if self.condition not in self.conditions or self.fold not in range(self.folds):
            raise JobError(
                f"stage=fit needs -p condition= one of {', '.join(self.conditions)} "
                f"and -p fold= from 0 to {self.folds - 1}."
            )
        assert self.condition is not None and self.fold is not None
        if self.condition == BASELINE:
            if self.seed is not None:
                raise JobError(f"{BASELINE} is not trained and takes no seed. Sweep it over fold alone.")
            return Cell(BASELINE, self.fold, None)
        seed = self.seeds[0] if self.seed is None and len(self.seeds) == 1 else self.seed
        if seed not in self.seeds:
            raise JobError(f"{self.condition} needs -p seed= one of {', '.join(map(str, self.seeds))}.")
        return Cell(self.condition, self.fold, seed)

    @property
    def scored_roles(self) -> tuple[str, ...]:
        return PAIRED_ROLES if self.frozen else PAIRED_ROLES[:1]

    @property
    def caveat(self) -> str:
        """Why the figures are not the iResNet50 study's, or nothing."""
        backbone = {
            "iresnet50": "",
            "resnet18": "stand-in backbone (ResNet-18), not iResNet50",
            "tiny": "stand-in backbone (tiny, random start), not iResNet50",
        }[self.backbone]
        return "; ".join(filter(None, ["synthetic data, not results" if self.synthetic else "", backbone]))
