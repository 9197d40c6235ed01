import csv
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors.torch import load_file
from skimage.data import astronaut

from facejob.jobs.common.vision.drawn_faces import draw_person
from facejob.jobs.deepid.framing import choose_crop
from facejob.jobs.deepid.network import DeepId
from facejob.jobs.deepid.retrieval import pca_features, retrieval_scores
from facejob.jobs.deepid.training import clip_spike
from facejob.jobs.definition import JobError
from facejob.jobs.inference.model import open_model


def on_circle(rows):
    angles = torch.tensor([step * math.pi / 6 for step, _ in rows], dtype=torch.float64)
    return torch.stack([angles.cos(), angles.sin()], 1), torch.tensor([label for _, label in rows])


def test_the_networks_size():
    assert sum(weight.numel() for weight in DeepId(1595).parameters()) == 651_715


def test_hand_worked_retrieval():
    # The query's gallery, nearest first: a tie of right and wrong, which the wrong one wins, then right.
    scores = retrieval_scores(*on_circle([(0, 1)]), *on_circle([(1, 1), (-1, 2), (2, 1), (5, 2)]), top=(1, 2, 3))
    assert scores == {"top1": 0, "top2": 1, "top3": 1, "ap1": 0, "ap2": 1 / 2, "ap3": 2 / 3}


points = st.lists(st.tuples(st.integers(0, 11), st.integers(0, 2)), min_size=1, max_size=14)


@given(points, points)
def test_retrieval_equals_a_naive_sort(queries, gallery):
    ranked = [sorted((min((q - g) % 12, (g - q) % 12), label == other) for g, other in gallery) for q, label in queries]
    hits = {n: [sum(same for _, same in order[:n]) for order in ranked] for n in (1, 5, 10)}
    expected = {f"top{n}": np.mean(np.array(h) > 0) for n, h in hits.items()} | {
        f"ap{n}": np.mean(h) / n for n, h in hits.items()
    }
    assert retrieval_scores(*on_circle(queries), *on_circle(gallery)) == pytest.approx(expected)


@pytest.mark.parametrize("count", [8, 60])
def test_pca_equals_the_svd(count, monkeypatch):
    monkeypatch.setattr("facejob.jobs.deepid.retrieval.STRIP", 7)
    train, val = torch.rand(count, 20, generator=torch.manual_seed(0)) * torch.arange(20), torch.rand(3, 20)
    axes = torch.linalg.svd(train - train.mean(0)).Vh[:4]
    torch.testing.assert_close(
        pca_features(train, val, 4)[1].abs(), ((val - train.mean(0)) @ axes.T).abs(), atol=1e-3, rtol=1e-3
    )


def test_only_a_spike_in_the_gradient_is_clipped():
    model, usual_norm, taken = DeepId(2), torch.zeros(()), []
    for norm in 1.0, 2.0, 1000.0, 0.5:
        model.classifier.bias.grad = torch.tensor([0.6, 0.8]) * norm
        clip_spike(model.parameters(), usual_norm)
        taken.append(model.classifier.bias.grad.norm().item())
    assert taken == pytest.approx([1, 2, 3 * 1.02, 0.5])


@pytest.mark.long
def test_a_network_that_forgets_everything_fails_the_run(run, monkeypatch):
    run("deepid", "smoke", crop="centre")
    monkeypatch.setattr("facejob.jobs.deepid.training.count_errors", lambda _, __, labels, ___: len(labels))
    with pytest.raises(JobError, match="diverged in epoch 9"):
        run("deepid", "smoke", crop="centre", epochs=9, resume=True)


@pytest.mark.slow
def test_a_split_by_video_and_the_cards_snippet(run, card_snippet):
    run("deepid", "smoke", split="video", epochs=1)
    rows = list(csv.DictReader(Path("split.csv").read_text().splitlines()))
    videos = [{row["image"].rpartition("/")[0] for row in rows if row["split"] == part} for part in ("train", "val")]
    assert not videos[0] & videos[1] and len(rows) == 6 * 25
    draw_person(Path(), 0, images=1)
    [ours], _ = open_model(Path("model.safetensors"))([Path("0.png")])
    torch.testing.assert_close(card_snippet()["embed"]("0.png"), ours, atol=1e-4, rtol=1e-4)


def test_the_crop_follows_the_size_of_the_faces(tmp_path):
    photo = Image.fromarray(astronaut())  # Her face is 95 px wide.
    for side, in_videos, expected in (210, False, "centre"), (110, True, "none"), (130, False, "none"):
        photo.crop((222 - side // 2, 120 - side // 2, 222 + side // 2, 120 + side // 2)).save(tmp_path / "face.jpg")
        assert choose_crop([tmp_path / "face.jpg"], in_videos=in_videos)[0] == expected


@pytest.mark.long
def test_a_stopped_run_resumes_bit_for_bit(run, sigterm_at):
    run("deepid", "smoke", crop="centre", epochs=2)
    unbroken = load_file("model.safetensors")
    sigterm_at(torch.Tensor, "backward", 9)
    with pytest.raises(SystemExit):
        run("deepid", "smoke", crop="centre", epochs=2)
    run("deepid", "smoke", crop="centre", epochs=2, resume=True)
    torch.testing.assert_close(load_file("model.safetensors"), unbroken, rtol=0, atol=0)


@pytest.mark.long
def test_messy_folders_give_the_same_result_and_too_few_images_are_refused(run, tmp_path):
    for person in range(3):
        draw_person(tmp_path / f"people/{person}", person, images=6)
    settings = {"inputs": {"data": tmp_path / "people"}, "epochs": 1, "crop": "none"}
    with pytest.raises(JobError, match="25 readable images"):
        run("deepid", **settings)
    clean = run("deepid", **settings, train_per_person=4, val_per_person=2)
    (tmp_path / "people/0/1.png").rename(tmp_path / "people/0/1.PNG")
    for name in ".DS_Store", "1/broken.jpg", "1/._0.png":
        (tmp_path / "people" / name).write_text("x")
    assert run("deepid", **settings, train_per_person=4, val_per_person=2) == clean | {"unreadable_images": 1}
