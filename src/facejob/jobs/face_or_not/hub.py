"""The default data set and the pretrained weights, pinned on the Hugging Face Hub."""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from facejob.jobs.definition import JobError

DATASET = "theoriclabs/face-or-not"
DATASET_REVISION = "7c81a2453be2cb48bb0b48192db91a826108e3de"
WEIGHTS = "timm/resnet18.tv_in1k"
WEIGHTS_REVISION = "bbd144b3e5565108aad885f145491d11bc6ce807"
WEIGHTS_FILE = "model.safetensors"
_TIMEOUT_SECONDS = 10
_LONGEST_RATE_LIMIT = 330  # The Hub counts requests over five minutes.


def _patiently(ask: Callable[[], object]) -> None:
    """Rented hosts share addresses, and so the Hub's anonymous quota. Failing there wastes a paid boot."""
    patience = _LONGEST_RATE_LIMIT if "FACEJOB_RUN_ID" in os.environ else 0
    while True:
        try:
            ask()
            return
        except Exception as error:
            if _status_of(error) != 429:
                raise
            headers = error.response.headers  # type: ignore[attr-defined]
            stated = re.search(r"(?:^|;\s*t=)(\d+)", headers.get("Retry-After") or headers.get("RateLimit", ""))
            seconds = int(stated[1]) + 1 if stated else 30
            if (patience := patience - seconds) < 0:
                raise
        print(f"The Hub's rate limit is reached. Waiting {seconds} s.", flush=True)
        time.sleep(seconds)


def _status_of(error: Exception) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def reach_dataset() -> None:
    """It fails at once, where `datasets` alone would keep trying a Hub that is out of reach."""
    from huggingface_hub import HfApi, constants

    if not constants.HF_HUB_OFFLINE:
        with explaining_dataset_failure():
            _patiently(lambda: HfApi().dataset_info(DATASET, revision=DATASET_REVISION, timeout=_TIMEOUT_SECONDS))


def reach_weights() -> None:
    from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

    if not isinstance(try_to_load_from_cache(WEIGHTS, WEIGHTS_FILE, revision=WEIGHTS_REVISION), str):
        with _explaining_weights_failure():
            url = hf_hub_url(WEIGHTS, WEIGHTS_FILE, revision=WEIGHTS_REVISION)
            _patiently(lambda: get_hf_file_metadata(url, timeout=_TIMEOUT_SECONDS))


def download_weights() -> Path:
    from huggingface_hub import hf_hub_download

    reach_weights()
    with _explaining_weights_failure():
        return Path(hf_hub_download(WEIGHTS, WEIGHTS_FILE, revision=WEIGHTS_REVISION))


def explaining_dataset_failure() -> AbstractContextManager[None]:
    return _explaining(f"the data set {DATASET}", "use your own images with --input data=DIR, or try --preset sample")


def _explaining_weights_failure() -> AbstractContextManager[None]:
    return _explaining(
        f"the weights {WEIGHTS}", "give a copy with --input weights=FILE, or train without them: -p model=cnn"
    )


@contextmanager
def _explaining(what: str, alternatives: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The Hub's client changes its HTTP library, and so its errors, by version.
        status = _status_of(error)
        cause = f"HTTP {status}" if status else str(error).partition("\n")[0][:200] or type(error).__name__
        remedy = "Check the network and HF_TOKEN" if status in (401, 403) else "Check the network"
        if status == 429:
            remedy = "Its rate limit is reached: use your own quota with --secret HF_TOKEN"
        raise JobError(f"can't get {what} from the Hugging Face Hub ({cause}). {remedy}, {alternatives}.") from None
