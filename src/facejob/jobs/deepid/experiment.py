"""Train DeepID, export its features, and score retrieval against PCA."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from facejob.jobs.common.card import ModelCard, write_card
from facejob.jobs.common.contract import inputs, scratch, write_json
from facejob.jobs.common.device import Compute, pick_compute, seed_everything
from facejob.jobs.common.intervals import wilson_interval, with_interval
from facejob.jobs.common.networks.card_lines import READ_PHOTO
from facejob.jobs.common.outputs.onnx_export import export_onnx
from facejob.jobs.common.outputs.plots import plot_curves
from facejob.jobs.common.tables import write_csv
from facejob.jobs.common.training.checkpoint import save_weights
from facejob.jobs.common.vision.drawn_faces import draw_person
from facejob.jobs.deepid.data import Data, load
from facejob.jobs.deepid.definition import Params
from facejob.jobs.deepid.network import FEATURE_SIZE, DeepId
from facejob.jobs.deepid.retrieval import TOP, pca_features, retrieval_scores
from facejob.jobs.deepid.training import choose_recipe, is_at_chance, on_device, pieces, train

SNIPPET = """
import io

import numpy as np
import torch
from PIL import Image, ImageOps
from safetensors.torch import load_file
from torch.nn import functional as F

weights = load_file("model.safetensors")
{read_photo}

def embed(path):  # 160 numbers: compare two faces by their cosine.
    def layer(x, name, apply=F.conv2d):
        return apply(x, weights[name + ".weight"], weights[name + ".bias"]).relu()

    image, saved = read_photo(path), io.BytesIO(){crop}
    image.resize((47, 55), Image.Resampling.NEAREST).save(saved, "JPEG")  # As in training.
    x = torch.tensor(np.array(Image.open(saved))).permute(2, 0, 1)
    x = (x - weights["pixel_mean"]) / weights["pixel_std"]
    for name in "conv1", "conv2", "conv3":
        x = F.max_pool2d(layer(x, name), 2)
    return layer(torch.cat([x.flatten(), layer(x, "conv4").flatten()]), "hidden", F.linear)
"""
_CENTRE_CROP = """
    side = min(image.size)
    left, top = ((length - side) // 2 + side // 4 for length in image.size)
    image = image.crop((left, top, left + side // 2, top + side // 2))"""


def main(params: Params) -> None:
    if params.smoke:
        print("Smoke run: it shows that the job works. Its figures are not results.")
    data = load(inputs().get("data") or _draw_sample(params), params)
    recipe = choose_recipe(params, len(data.train.images))
    compute = pick_compute(params.precision)
    print(
        f"{len(data.people)} people ({data.skipped_people} more have too few images for the {params.split} "
        f"split): {len(data.train.images)} training and {len(data.val.images)} validation images.\n"
        f"Recipe {recipe.name}: {recipe.epochs} epochs, batch {recipe.batch_size}, on {compute.name}.",
        flush=True,
    )
    write_csv(
        "split.csv",
        [
            {"image": image, "label": label, "person": data.people[label], "split": name}
            for name, part in (("train", data.train), ("val", data.val))
            for image, label in zip(part.images, part.labels.tolist(), strict=True)
        ],
    )

    seed_everything(params.seed)
    model = DeepId(len(data.people), standardise=recipe.standardise)
    compute.place(model)
    rows = train(model, data, recipe, params, compute).rows
    save_weights("model.safetensors", model.state_dict(), {**data.seen.metadata, "crop": data.crop})
    plot_curves(
        "error_curves.png",
        rows,
        "epoch",
        {"share misclassified": ["train_error", "val_error"], "cross-entropy": ["train_loss"]},
        title=f"DeepID on {len(data.people)} people{' (smoke run)' if params.smoke else ''}",
    )

    scores = _export_and_score(model, data, compute)
    _print_scores(scores)
    if is_at_chance(rows[-1]["train_error"], len(data.people)):
        advice = "recipe=small" if recipe.name == "original" else "epochs with a higher number"
        print(f"The network has barely learned its training images. Try -p {advice}.")
    results = {**scores, "train_error": rows[-1]["train_error"], "val_error": rows[-1]["val_error"]}
    for name in (name for name in list(results) if "_top" in name or name == "val_error"):
        results |= with_interval(name, results[name], wilson_interval(results[name], len(data.val.images)))
    facts = {
        "crop": data.crop,
        "people": len(data.people),
        "skipped_people": data.skipped_people,
        "train_images": len(data.train.images),
        "val_images": len(data.val.images),
        "unreadable_images": data.unreadable,
        "split": params.split,
        "recipe": recipe.name,
        "epochs": recipe.epochs,
        "batch_size": recipe.batch_size,
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "device": compute.name,
        "smoke": params.smoke,
    }
    _write_card(params, results, facts)
    write_json("metrics.json", results | facts)
    if params.export_onnx:
        export_onnx("model.safetensors")


def _draw_sample(params: Params) -> Path:
    folder = scratch() / "cartoons"
    frames = max(params.train_per_person, params.val_per_person)
    for person in range(6):
        for video in range(2):
            draw_person(folder / f"cartoon_{person}/{video}", person, images=frames, margin=24, take=video)
    return folder


@torch.no_grad()
def _export_and_score(model: DeepId, data: Data, compute: Compute) -> dict[str, float]:
    """In fp32 whatever the training used, so that whoever loads the weights gets these features."""
    (gallery, gallery_labels), (queries, labels) = on_device(data.train, compute), on_device(data.val, compute)

    def embed(pixels: Tensor) -> Tensor:
        return torch.cat([model.features(piece) for piece in pieces(pixels)])

    features = {
        "deepid": (embed(gallery), embed(queries)),
        "pca": pca_features(gallery, queries, FEATURE_SIZE),
    }
    exported = {"train_labels": gallery_labels, "val_labels": labels}
    scores = {}
    for method, (known, asked) in features.items():
        exported |= {f"train_{method}": known, f"val_{method}": asked}
        for name, score in retrieval_scores(asked, labels, known, gallery_labels).items():
            scores[f"{method}_{name}"] = score
    save_weights("features.safetensors", exported)
    return scores


def _print_scores(scores: Mapping[str, float]) -> None:
    measures = [f"{kind}{n}" for kind in ("top", "ap") for n in TOP]
    print("Retrieval", *(f"{measure:>7}" for measure in measures))
    for method in ("deepid", "pca"):
        print(f"{method:<9}", *(f"{scores[f'{method}_{measure}']:7.1%}" for measure in measures))


def _write_card(params: Params, results: Mapping[str, float], facts: Mapping[str, Any]) -> None:
    limits = ["Validation shows the people who were trained on. Accuracy on strangers was not measured."]
    if params.split == "pooled":
        limits.append("Frames of one video can be in both training and validation, which flatters the scores.")
    write_card(
        ModelCard(
            job="deepid",
            title="DeepID face features",
            summary="A small CNN that turns a face into 160 numbers, learned by classifying people.",
            task="image-feature-extraction",
            metrics=results,
            data_name="Faces given to the run" if "data" in inputs() else "Drawn cartoons",
            data=f"{facts['train_images']} training images of {facts['people']} people, whose folder names "
            "are in the weights' metadata. The terms of those images apply to these weights.",
            limits=limits,
            snippet=SNIPPET.format(read_photo=READ_PHOTO, crop=_CENTRE_CROP * (facts["crop"] == "centre")),
            params=params.model_dump() | {name: facts[name] for name in ("crop", "recipe", "epochs", "batch_size")},
            provenance={"Device": facts["device"], "torch": torch.__version__},
            figures=["error_curves.png"],
            sample=params.smoke,
        )
    )
