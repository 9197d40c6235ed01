"""Faults that can be found before a host is started."""

from importlib.util import find_spec
from pathlib import Path

from facejob.jobs.common.vision.listing import weights_file
from facejob.jobs.definition import Inputs, JobError
from facejob.jobs.face_or_not import hub
from facejob.jobs.face_or_not.examples import refuse_unreadable
from facejob.jobs.face_or_not.layout import find_examples, holds_parquet
from facejob.jobs.face_or_not.params import Params


def check(params: Params, inputs: Inputs) -> None:
    if params.sample and "data" in inputs:
        raise JobError("the sample preset brings its own images. Drop either it or --input data.")
    if "weights" in inputs and params.model != "resnet18":
        raise JobError("the small CNN trains from scratch. Drop --input weights, or use -p model=resnet18.")
    if weights := inputs.get("weights"):
        weights_file(weights)
    if (data := inputs.get("data")) and not holds_parquet(data):
        find_examples(data)


def probe(params: Params, inputs: Inputs) -> None:
    if "data" not in inputs and not params.sample:
        hub.reach_dataset()
    if "weights" not in inputs and params.model == "resnet18":
        hub.reach_weights()
    data = inputs.get("data")
    # The CLI may be installed without Pillow. The job decodes every image in full before it trains.
    if data and not params.skip_unreadable and find_spec("pillow_heif") and not holds_parquet(data):
        _open_headers(data)


def _open_headers(root: Path) -> None:
    from PIL import Image
    from pillow_heif import register_heif_opener

    register_heif_opener()
    reasons = {}
    for example in find_examples(root).examples:
        try:
            Image.open(str(example.image)).close()
        except Exception as error:  # Pillow's plugins raise many kinds on damaged files.
            reasons[example.name] = getattr(error, "strerror", None) or "not an image in a known format"
    refuse_unreadable(reasons)
