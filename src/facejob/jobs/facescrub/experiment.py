"""Run all eight parts."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

from facejob.jobs.common.card import write_card
from facejob.jobs.common.contract import inputs, replacing, scratch, write_json
from facejob.jobs.common.intervals import wilson_interval, with_interval
from facejob.jobs.common.outputs.series import Series
from facejob.jobs.common.tables import write_csv
from facejob.jobs.common.vision.drawn_faces import draw_person
from facejob.jobs.facescrub import parts
from facejob.jobs.facescrub.card import model_card
from facejob.jobs.facescrub.data import load, split
from facejob.jobs.facescrub.definition import Params
from facejob.jobs.facescrub.report import NO_GENDERS, shortfall, write_report


def main(params: Params) -> None:
    if params.smoke:
        print("Smoke run: it shows that the job works. Its figures are not results.")
    data = load(inputs().get("data") or _draw_sample(params), inputs().get("photos"), params)
    sets = split(data, params)
    print(f"Actors: {', '.join(data.cast.actors)}.")
    for name, count in shortfall(sets, params).items():
        print(f"{name} is short of images, and trains on {count} instead of {params.train_per_actor}.")
    write_csv(
        "split.csv",
        [
            {"image": face.source.where, "person": name, "split": part}
            for part, faces in sets.parts().items()
            for name, own in faces.items()
            for face in own
        ],
    )

    check = parts.check_gradient(sets, params)
    pair = parts.pair_task(sets, data.cast.pair, params)
    gender = parts.gender_task(data, sets, params)
    recognition = parts.recognition_task(sets, params)
    fits = {"pair": pair.fit, **({"gender": gender.fit} if gender else {}), "six_way": recognition.fit}

    with replacing("model.safetensors") as partial:
        names = {"actors": json.dumps(data.cast.actors), "pair": json.dumps(data.cast.pair)}
        save_file({task: np.ascontiguousarray(fit.theta) for task, fit in fits.items()}, partial, names)
    Series(recognition.history)
    if not gender:
        Path("figures/part5_gender.png").unlink(missing_ok=True)  # A resumed run may have inherited one.
        print(NO_GENDERS)
    write_report(params, data, sets, pair, gender, check, recognition)

    metrics: dict[str, Any] = {}
    for task, fit in fits.items():
        metrics |= {f"{task}_{part}_accuracy": value for part, value in fit.accuracies.items()}
        metrics |= {f"{task}_{part}_cost": fit.costs[part] for part in ("train", "val")}
        tested = params.test_per_actor * len(data.cast.pair if task == "pair" else data.cast.actors)
        share = fit.accuracies["test"]
        metrics |= with_interval(f"{task}_test_accuracy", share, wilson_interval(share, tested))
        print(f"{task:<8}", *(f"{part} {value:6.1%} " for part, value in fit.accuracies.items()))
    if gender and gender.others_accuracy is not None:
        metrics["gender_others_accuracy"] = gender.others_accuracy
    metrics |= {
        "gradient_check_error": check.error,
        "actors": len(data.cast.actors),
        "train_images": sum(map(len, sets.train.values())),
        **data.skipped,
        "smoke": params.smoke,
    }
    write_card(model_card(params, data.cast.actors, metrics))
    write_json("metrics.json", metrics)
    if params.export_onnx:
        from facejob.jobs.common.outputs.onnx_export import export_onnx  # It needs PyTorch.

        export_onnx("model.safetensors")
    print("The eight parts are in report.md.")


def _draw_sample(params: Params) -> Path:
    folder = scratch() / "cartoons"
    images = params.train_per_actor + params.val_per_actor + params.test_per_actor + 4
    people = {f"cartoon_{person}": person for person in range(10, 22)}
    for name, person in people.items():
        draw_person(folder / name, person, images=images)
    genders = [{"identity": name, "gender": "male" if n % 2 else "female"} for name, n in people.items()]
    write_csv(folder / "identities.csv", genders)
    return folder
