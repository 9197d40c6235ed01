"""Telling what a job fetched from what it made. A model from the Hub often comes with its trainer's metrics."""

import re
from collections.abc import Callable, Iterable

_CACHE = re.compile(r"(^|/)((models|datasets)--[^/]+|\.cache|site-packages|node_modules|torch/hub)/")
_RECEIPT = re.compile(r"(.*/|)\.cache/huggingface/download/(.+)\.metadata")


def downloaded_among(names: Iterable[str]) -> Callable[[str], bool]:
    """Whether one of these files came from elsewhere."""
    receipts = (_RECEIPT.fullmatch(name) for name in names if name.endswith(".metadata"))
    fetched = {found[1] + found[2] for found in receipts if found}
    return lambda name: name in fetched or _CACHE.search(name) is not None
