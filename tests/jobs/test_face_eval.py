import csv
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from facejob.jobs.common.networks.iresnet import IResNet
from facejob.jobs.common.outputs.onnx_export import export_onnx
from facejob.jobs.common.seen import Seen
from facejob.jobs.common.training.checkpoint import save_weights
from facejob.jobs.common.vision.drawn_faces import draw_person
from facejob.jobs.definition import JobError
from facejob.jobs.face_eval.measures import Roc, fold_accuracies, identification_ranks
from facejob.jobs.face_eval.pairs import draw_pairs, read_pairs
from facejob.jobs.inference.choosing import choose_weights
from facejob.jobs.inference.model import open_model
from facejob.jobs.inference.predicting import predict
from facejob.jobs.iresnet_folds.backbones import build_network
from tests.jobs.test_icartoon import export_folded

PEOPLE = {name: [Path(f"{name}/{name}_{n:04}.jpg") for n in (1, 2)] for name in ("Jo_Doe", "Zoë", "12")}
LISTED = "2\t1\nJo_Doe\t1\t2\nJo_Doe\t2\tZoë\t1\n12\t1\t2\n12\t1\tZoë\t2\n"


@settings(max_examples=20, deadline=None)
@given(st.integers(0, 999), st.integers(1, 3))
def test_the_measures_equal_scikit_learns(seed, digits):
    from sklearn import metrics

    random = np.random.default_rng(seed)
    same, folds = np.arange(120) % 2 == 0, np.arange(120) // 30
    scores = random.normal(0.3 * same, 0.2).round(digits)
    roc, (far, tar, _) = Roc.of(scores, same), metrics.roc_curve(same, scores, drop_intermediate=False)
    np.testing.assert_allclose([roc.far, roc.tar], [far, tar])
    assert roc.area == pytest.approx(metrics.roc_auc_score(same, scores))
    assert roc.tar_at(0.1) == tar[far <= 0.1].max()
    assert max(np.minimum(far, 1 - tar)) - 1e-9 <= roc.equal_error_rate <= min(np.maximum(far, 1 - tar)) + 1e-9
    for fold, ours in enumerate(fold_accuracies(scores, same, folds)):
        rest, levels = folds != fold, np.unique(scores[folds != fold])[::-1]
        best = max((levels[1:] + levels[:-1]) / 2, key=lambda level: np.sum((scores[rest] >= level) == same[rest]))
        assert ours == metrics.accuracy_score(same[~rest], scores[~rest] >= best)
    probes, gallery, owners = random.normal(size=(40, 4)), random.normal(size=(8, 4)), np.arange(40) % 8
    for k in 1, 3:
        theirs = metrics.top_k_accuracy_score(owners, probes @ gallery.T, k=k)
        assert np.mean(identification_ranks(probes, owners, gallery) <= k) == theirs


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + LISTED.replace("\n", "\r\n"),
        LISTED.replace("\t", ";").replace("\n", ";;\n") + ";;;\n",
        "LFW pairs\n\n" + LISTED.replace("Jo_Doe", '"Jo Doe"').replace("\t", ", "),
        LISTED.replace("ë", "e\u0308").replace("\t", "  ").rstrip(),
    ],
)
def test_pairs_as_people_save_them(tmp_path, saved):
    (tmp_path / "pairs.txt").write_bytes(saved.encode())
    found = [(p.first.stem, p.second.stem, p.same, p.fold) for p in read_pairs(tmp_path / "pairs.txt", PEOPLE)]
    assert found == [
        ("Jo_Doe_0001", "Jo_Doe_0002", True, 0),
        ("Jo_Doe_0002", "Zoë_0001", False, 0),
        ("12_0001", "12_0002", True, 1),
        ("12_0001", "Zoë_0002", False, 1),
    ]


@pytest.mark.parametrize(
    ("saved", "said"),
    [
        (LISTED.rsplit("12", 1)[0], "announces 4 pairs but has 3"),
        (LISTED.replace("Zoë\t1", "Zoë\t7"), "line 3: the data has 0 images of Zoë"),
        (LISTED + "Jo_Doe\t1\n", "line 6"),
        ("", "needs pairs"),
    ],
)
def test_damaged_pairs_are_refused(tmp_path, saved, said):
    (tmp_path / "pairs.txt").write_text(saved)
    with pytest.raises(JobError, match=said):
        read_pairs(tmp_path / "pairs.txt", PEOPLE)


@given(st.lists(st.integers(1, 5), min_size=3, max_size=9), st.integers(1, 30))
def test_drawn_folds_are_balanced_and_share_nobody(sizes, most):
    people = {str(n): [Path(f"{n}/{i}") for i in range(size)] for n, size in enumerate([2, 2, 2, *sizes])}
    pairs = draw_pairs(people, 3, most, 0)
    assert len(set(pairs)) == len(pairs) and all(p.same == (p.first.parent == p.second.parent) for p in pairs)
    placed = {(path.parent, pair.fold) for pair in pairs for path in pair[:2]}
    assert len(placed) == len(dict(placed))
    for fold in range(3):
        kinds = [pair.same for pair in pairs if pair.fold == fold]
        assert 0 < kinds.count(True) == kinds.count(False) <= most


@pytest.fixture
def people(tmp_path):
    for person in range(6):
        draw_person(tmp_path / f"people/p{person}", person, images=3)
    return tmp_path / "people"


@pytest.fixture
def weights(tmp_path, people):
    """Trained on p0 under that name, and on p1 under another."""
    torch.manual_seed(0)
    seen = Seen.of({"P0": [], "other": [people / "p1/0.png"]})
    save_weights(tmp_path / "w.safetensors", build_network("tiny").state_dict(), {"backbone": "tiny", **seen.metadata})
    return tmp_path / "w.safetensors"


def test_people_that_the_model_has_seen_are_refused_or_left_out(run, people, weights):
    with pytest.raises(JobError, match="trained on 2 of the 6 people"):
        run("face_eval", inputs={"model": weights, "data": people}, folds=2)
    metrics = run("face_eval", inputs={"model": weights, "data": people}, folds=2, skip_seen=True)
    assert (metrics["people"], metrics["probes"], metrics["pairs"]) == (4, 8, 24)
    assert metrics["tar_at_far_0.01"] is None and metrics["accuracy_low"] < metrics["accuracy"] - 0.05
    assert not any(name in Path("scores.csv").read_text() for name in ("p0/", "p1/"))


def test_an_insightface_file_gets_its_own_preparation(tmp_path, people):
    import onnxruntime

    export_folded(tmp_path / "model", IResNet((1, 1, 1, 1), width=8, folded=True))
    photo = np.asarray(Image.open(people / "p0/0.png").resize((112, 112), Image.Resampling.BILINEAR), np.float32)
    session = onnxruntime.InferenceSession(tmp_path / "model", providers=["CPUExecutionProvider"])
    [expected] = session.run(None, {"input": (photo.transpose(2, 0, 1)[None] - 127.5) / 127.5})
    np.testing.assert_allclose(open_model(tmp_path / "model")([people / "p0/0.png"])[0], expected, atol=1e-3)


def test_predict_names_the_nearest_person_and_writes_features(tmp_path, people, weights):
    model, photos = open_model(weights), [people / "p4/1.png", people / "p2/0.png"]
    (people / "p0/broken.jpg").write_text("x")
    said = predict(model, photos, people, tmp_path / "features.npz")
    assert [(row["label"], round(row["score"], 4)) for row in said["predictions"]] == [("p4", 1), ("p2", 1)]
    assert "broken.jpg" in said["notes"][0]
    predict(model, photos, None, tmp_path / "features.csv")
    stored, rows = np.load(tmp_path / "features.npz"), list(csv.reader((tmp_path / "features.csv").read_text().split()))
    assert [row[0] for row in rows[1:]] == stored["paths"].tolist() == list(map(str, photos))
    np.testing.assert_array_equal(np.array([row[1:] for row in rows[1:]], np.float32), stored["embeddings"])
    with pytest.raises(JobError, match="--gallery DIR"):
        predict(model, photos, None, None)
    with pytest.raises(JobError, match=r"broken\.jpg"):
        predict(model, [*photos, people / "p0/broken.jpg"], people, None)


@pytest.mark.long
def test_an_export_gives_the_same_features_and_keeps_its_record(people, weights):
    export_onnx(weights)
    ours, exported = open_model(weights), open_model(weights.with_suffix(".onnx"))
    photos = sorted(people.glob("p[01]/*.png"))[:5]
    torch.testing.assert_close(exported(photos)[0], ours(photos)[0], atol=1e-4, rtol=1e-4)
    assert exported.seen == ours.seen


def test_which_file_is_the_model():
    best = [f"{folder}/backbone_best.safetensors" for folder in ("fine_tuned", "identity_tracks")]
    assert choose_weights([*best, "fine_tuned/checkpoint.safetensors"], "it", "") == best[1]
    assert choose_weights(["models/a/head.safetensors", "models/a/backbone.safetensors"], "it", "").endswith(
        "ne.safetensors"
    )
    with pytest.raises(JobError, match="it has 2 models"):
        choose_weights(["det_10g.onnx", "w600k_r50.onnx"], "it", "")
