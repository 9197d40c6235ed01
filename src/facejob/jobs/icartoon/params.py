"""The job's `-p` values."""

from typing import Any, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from facejob.jobs.definition import EXPORT_ONNX, PRECISION, JobParams, Precision

Model = Literal["vits14", "vitb14", "vitl14", "vitg14", "buffalo_l", "iresnet50", "tiny"]
Variant = Literal["baseline", "fine-tuned", "identity+tracks", "identity+tracks/train"]
VARIANTS: tuple[Variant, ...] = get_args(Variant)
TRACK_VARIANTS = VARIANTS[2:]

DEFAULT_MODEL: Model = "vits14"
DEFAULT_PADDING = 0.25
PATCH = 14
EVALUATION_SIDE = 256
BEST_WEIGHTS = "backbone_best.safetensors"
TRAINED_WEIGHTS = "backbone_trained.safetensors"
"""The best trained step, while the starting weights are better on dev."""


def is_dinov2(model: Model) -> bool:
    return model.startswith("vit")


def training_side(image_size: int) -> int:
    """Of the cache. The smallest random crop, of 77% of a side, then still has about the model's resolution."""
    return min(EVALUATION_SIDE, round(1.3 * image_size))


def folder_of(variant: Variant) -> str:
    """The variant as a folder's name and as the prefix of its metrics."""
    return variant.translate(str.maketrans("-+/", "___"))


class Params(JobParams):
    model: Model | None = Field(
        None,
        description="The backbone: that of the starting weights if this job made them, else vits14. "
        "`tiny` is a small random network for trying things out.",
    )
    variants: tuple[Variant, ...] = Field(
        ("baseline", "fine-tuned"), description="The variants to make and score, or `all`."
    )
    train: bool = Field(True, description="False scores the weights in the input `init` as they are.")
    padding: float | None = Field(
        None,
        ge=0,
        le=1,
        description="Each box edge moves out by this share of the box. "
        "The starting weights' if they record one, else 0.25.",
    )
    image_size: int | None = Field(
        None, ge=28, le=518, multiple_of=PATCH, description="DINOv2's input side; 224 unless recorded."
    )
    seed: int = Field(42, ge=0, lt=2**32, description="Seeds the splits, the batches and the augmentation.")
    epochs: int = Field(30, ge=1, description="At most this many epochs for each trained variant.")
    batch_size: int = Field(64, ge=2, description="Images, or triplets, in a step.")
    micro_batch: int | None = Field(
        None,
        ge=2,
        description="Accumulate a step in parts of about this size, to save memory. DINOv2 takes what fits the GPU.",
    )
    lr: float = Field(1e-5, gt=0, description="The backbone's peak learning rate.")
    head_lr: float = Field(1e-3, gt=0, description="The ArcFace head's peak learning rate.")
    weight_decay: float = Field(5e-4, ge=0, description="AdamW's weight decay.")
    warmup_steps: int = Field(500, ge=0, description="Linear warm-up, cut to a quarter of a short run.")
    eval_every: int | None = Field(
        None,
        ge=1,
        description="Steps between dev passes; one also follows the last step. Default: 300 or a tenth of the run, "
        "but so many that dev passes are at most a tenth of the arithmetic.",
    )
    patience: int | None = Field(
        None,
        ge=1,
        description="Stop after this many dev passes without a gain. Default: those of 6,000 steps, from 5 to 20.",
    )
    save_every: int = Field(5, ge=0, description="Also keep the weights every so many epochs; 0 for never.")
    checkpoint_minutes: float = Field(10, ge=0, description="Time between checkpoints for --resume.")
    dev_fraction: float = Field(0.1, gt=0, lt=1, description="The share of identities, or scenes, for dev.")
    test_fraction: float = Field(
        0.2, gt=0, lt=1, description="The share of identities held out when `data` comes without a test set."
    )
    triplets: int | None = Field(
        None, ge=2, description="Triplets in an epoch: 100,000 for DINOv2 and 10,000 for the others."
    )
    triplet_margin: float = Field(0.3, gt=0, le=2, description="The triplet loss's margin, in cosine.")
    precision: Precision = Field("auto", description=PRECISION)
    processes: int | None = Field(
        None, ge=1, le=64, description="Training processes on each node, which share each batch. Default: one a GPU."
    )
    export_onnx: bool = Field(False, description=EXPORT_ONNX)
    synthetic: bool = Field(False, description="Draw shapes for the inputs not given. Figures are not results.")

    @field_validator("variants", mode="before")
    @classmethod
    def _expand_words(cls, value: Any) -> Any:
        words = [word.strip() for word in value.split(",")] if isinstance(value, str) else value
        if words in (["all"], ("all",)):
            return VARIANTS
        return () if words in (["none"], ("none",)) else words

    @field_validator("variants")
    @classmethod
    def _in_running_order(cls, value: tuple[Variant, ...]) -> tuple[Variant, ...]:
        return tuple(variant for variant in VARIANTS if variant in value)

    @model_validator(mode="after")
    def _epoch_holds_a_batch(self) -> Self:
        if self.triplets is not None and self.triplets < self.batch_size:
            raise ValueError(f"triplets must be at least batch_size ({self.batch_size})")
        return self

    def side_for(self, model: Model, recorded: int = 224) -> int:
        return (self.image_size or recorded) if is_dinov2(model) else 32 if model == "tiny" else 112

    def triplets_for(self, model: Model) -> int:
        return self.triplets or (100_000 if is_dinov2(model) else 10_000)

    @property
    def trained(self) -> tuple[Variant, ...]:
        return tuple(variant for variant in self.variants if self.train and variant != "baseline")

    @property
    def inherited(self) -> tuple[Variant, ...]:
        """The variants whose weights come from the input `init`."""
        if not self.train:
            return tuple(variant for variant in self.variants if variant != "baseline")
        return ("fine-tuned",) if self.trained and "fine-tuned" not in self.trained else ()

    @property
    def needs_pretrained(self) -> bool:
        return "baseline" in self.variants or "fine-tuned" in self.trained

    @property
    def is_sample(self) -> bool:
        return self.synthetic or self.model == "tiny"
