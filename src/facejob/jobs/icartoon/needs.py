"""The time, disk and GPU memory that a run takes, from its model and its data."""

from facejob.jobs.common.vision.listing import count_images
from facejob.jobs.definition import Inputs, Needs
from facejob.jobs.icartoon.params import DEFAULT_MODEL, EVALUATION_SIDE, TRACK_VARIANTS, Params, training_side
from facejob.jobs.icartoon.schedule import TRAINING_COST, Schedule
from facejob.jobs.icartoon.sizes import Cost

# For an input that is not on this machine: iCartoonFace's and the study's.
_PUBLISHED_IMAGES = {"data": 412_178, "test": 22_500, "tracks": 300_000, "film": 3700}
_FLOP_A_SECOND = 60e12
_STEPS_A_SECOND = 200
_LOADED_BYTES_A_SECOND = 100e6


def needs(params: Params, inputs: Inputs) -> Needs:
    if not params.variants:
        return Needs(most_gpus=0)
    # Starting weights that are not here could be of any size, and the study's largest is assumed.
    model = params.model or ("vitl14" if params.inherited else DEFAULT_MODEL)
    side = params.side_for(model)
    cost = Cost.of(model, side, params.precision)
    counts = {
        name: count_images(inputs[name], count) if name in inputs else 0 for name, count in _PUBLISHED_IMAGES.items()
    }
    tested = counts["test"] + counts["film"] + params.test_fraction * counts["data"]
    passes, steps, decoded, cached = len(params.variants) * tested, 0, tested, 0.0
    images_a_step, copies = 0, 1
    for variant in params.trained:
        on_tracks = variant in TRACK_VARIANTS
        images = counts["tracks" if on_tracks else "data"]
        dev = round(params.dev_fraction * images)
        examples = params.triplets_for(model) if on_tracks else images - dev
        images_a_step = params.batch_size * (3 if on_tracks else 1)
        schedule = Schedule.of(params, params.epochs * max(1, examples // params.batch_size), images_a_step, dev)
        steps += schedule.steps
        passes += TRAINING_COST * schedule.steps * images_a_step + dev * (2 + schedule.steps // schedule.eval_every)
        decoded += images
        cached = max(cached, 3 * ((images - dev) * training_side(side) ** 2 + dev * EVALUATION_SIDE**2))
        copies += 3 + params.export_onnx + (params.save_every and params.epochs // params.save_every)
    copies += 9 * bool(params.trained)  # A checkpoint, its successor, and the one held for upload.
    slower = {"fp32": 6, "tf32": 2}.get(params.precision, 1)
    return Needs(
        gpu_seconds=slower * passes * cost.flop / _FLOP_A_SECOND + steps / _STEPS_A_SECOND,
        images=round(decoded),
        other_seconds=4 * cost.weights * copies / _LOADED_BYTES_A_SECOND,
        disk_bytes=cached + 3 * tested * EVALUATION_SIDE**2 + 4 * cost.weights * copies,
        gpu_bytes=cost.least_memory(images_a_step * (params.micro_batch or params.batch_size) // params.batch_size),
        most_gpus=params.batch_size // 2 if params.trained else 1,
    )
