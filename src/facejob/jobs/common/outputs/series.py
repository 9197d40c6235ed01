"""The metrics.jsonl series."""

import json
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from facejob.jobs.common.contract import write_text


class Series:
    """Keep `rows` in the checkpoint and pass them back on resume: rows written after it are then dropped."""

    def __init__(self, rows: Iterable[Mapping[str, Any]] = (), path: Path | str = "metrics.jsonl") -> None:
        self.path = Path(path)
        self.rows = [dict(row) for row in rows]
        write_text(self.path, "".join(json.dumps(row) + "\n" for row in self.rows))

    def add(self, **values: Any) -> None:
        """Append a row and log it. JSON has no NaN or infinity, so those become null."""
        row = {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in values.items()}
        self.rows.append(row)
        with self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")
        cells = (f"{k} {v:.4g}" if isinstance(v, float) else f"{k} {v}" for k, v in values.items())
        print("  ".join(cells), flush=True)
