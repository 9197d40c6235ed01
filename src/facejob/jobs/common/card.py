"""Model cards: a README.md with metadata that the Hugging Face Hub accepts. Needs `pyyaml`."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import yaml

from facejob.jobs.common.contract import write_text

CARD_FILE = "README.md"


@dataclass(frozen=True, kw_only=True)
class ModelCard:
    """`summary`, `data` and `limits` are the job's own Markdown: pass users' text through `as_text` first."""

    job: str
    title: str
    summary: str
    task: str | None
    """A Hub pipeline tag, such as `image-classification` or `image-feature-extraction`."""
    metrics: Mapping[str, Any]
    """`NAME_low` and `NAME_high` are shown as the interval of `NAME`."""
    data_name: str
    data: str
    """What the data is, with its credit and terms."""
    limits: Sequence[str]
    snippet: str
    """Python that loads the weights from the current folder, without facejob."""
    params: Mapping[str, Any]
    provenance: Mapping[str, Any] = field(default_factory=dict)
    """Shown with the run's id: device, library versions, digests."""
    hub_dataset: str | None = None
    base_model: str | None = None
    figures: Sequence[str] = ()
    """Image files that are published with the card."""
    sample: bool = False


def as_text(value: object) -> str:
    """Escape a value so that it stays text in Markdown, even in a table."""
    return re.sub(r"[\\`*\[\]<>|&#!~$]|\b_|_\b", r"\\\g<0>", " ".join(str(value).split()))


def write_card(card: ModelCard) -> None:
    write_text(CARD_FILE, render_card(card))


def render_card(card: ModelCard) -> str:
    provenance = {"Job": f"facejob {card.job}", "Run": os.environ.get("FACEJOB_RUN_ID"), **card.provenance}
    blocks = [
        f"---\n{yaml.safe_dump(_metadata(card), sort_keys=False)}---",
        f"# {as_text(card.title)}{' (sample run)' if card.sample else ''}",
        "> **Sample run.** It shows that the job works. Its figures are not results." if card.sample else "",
        card.summary,
        "## Results" if card.metrics else "",
        _table("Metric", {name: _shown(name, card.metrics) for name in _estimates(card)}) if card.metrics else "",
        *(f"![{name}]({name})" for name in card.figures),
        "## Use",
        f"```python\n{card.snippet.strip()}\n```",
        "## Data",
        card.data,
        "## Limits",
        "\n".join(f"- {limit}" for limit in card.limits),
        "## Provenance",
        _table("Item", provenance),
        _table("Parameter", card.params),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _estimates(card: ModelCard) -> dict[str, Any]:
    bounds = {f"{name}_{end}" for name in card.metrics for end in ("low", "high")}
    return {name: value for name, value in card.metrics.items() if name not in bounds}


def _shown(name: str, metrics: Mapping[str, Any]) -> Any:
    value, low, high = (metrics.get(name + end) for end in ("", "_low", "_high"))
    interval = f" (95% interval {low:.4f} to {high:.4f})" if isinstance(low, float) and isinstance(high, float) else ""
    return f"{value:.4f}{interval}" if isinstance(value, float) else value


def _metadata(card: ModelCard) -> dict[str, Any]:
    result = {
        "task": {"type": card.task},
        "dataset": {"name": card.data_name, "type": card.hub_dataset or "custom"},
        "metrics": [{"type": name, "value": value} for name, value in _estimates(card).items()],
    }
    metadata = {
        "library_name": card.task and "pytorch",
        "pipeline_tag": card.task,
        "tags": ["facejob", card.job, *(["sample"] if card.sample else [])],
        "base_model": card.base_model,
        "datasets": card.hub_dataset and [card.hub_dataset],
        # Leaderboards read the index, so a sample's figures stay out of it.
        "model-index": None
        if card.sample or not card.metrics or not card.task
        else [{"name": card.title, "results": [result]}],
    }
    return {key: value for key, value in metadata.items() if value}


def _table(heading: str, values: Mapping[str, Any]) -> str:
    rows = [f"| {as_text(name)} | {as_text(value)} |" for name, value in values.items() if value is not None]
    return "\n".join([f"| {heading} | Value |", "|---|---|", *rows])
