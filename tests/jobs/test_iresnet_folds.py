import json
import shutil
import signal
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load

from facejob.jobs.common.vision.drawn_faces import draw_person
from facejob.jobs.definition import JobError
from facejob.jobs.inference.model import open_model
from facejob.jobs.iresnet_folds.audit import audit_images
from facejob.jobs.iresnet_folds.definition import JOB
from facejob.jobs.iresnet_folds.fit import Fitter
from facejob.jobs.iresnet_folds.metadata import read_roster
from facejob.jobs.iresnet_folds.pairs import Pairs, draw_pairs
from facejob.jobs.iresnet_folds.params import Design, Params
from facejob.jobs.iresnet_folds.rates import METRICS, Scored, calibrate, estimate, metrics, population_weights
from facejob.jobs.iresnet_folds.resampling import bootstrap_counts, interval
from facejob.jobs.iresnet_folds.splits import Person, nested_subsets, split_folds
from facejob.jobs.iresnet_folds.study import Study
from tests.jobs.plain_bootstrap import plain_estimate

TABLES = """per_run_metrics main_results_mean_std bootstrap_intervals sensitivity_per_run sensitivity_mean_std
tail_support_per_run tail_support_summary test_support_per_run"""


def crowd(males, females):
    genders = ["male"] * males + ["female"] * females
    return [Person(str(number), gender, "AB"[number % 3 == 0]) for number, gender in enumerate(genders)]


@settings(max_examples=25)
@given(st.integers(30, 90), st.integers(30, 60), st.integers(0, 99))
def test_roles_are_disjoint_and_conditions_nest(males, females, seed):
    people, design = crowd(males, females), Design(split_seed=seed)
    folds, _ = split_folds(people, design)
    assert sorted(member for roles in folds for member in roles["test"]) == list(range(len(people)))
    for fold, roles in enumerate(folds):
        assert sorted(member for members in roles.values() for member in members) == list(range(len(people)))
        subsets = nested_subsets(people, roles["fit"], design, fold, seed)
        men, women = (
            [{m for m in subsets[name] if (m < males) == male} for name in ("M25", "M50", "M75", "MALL")]
            for male in (True, False)
        )
        assert men[0] < men[1] < men[2] <= men[3] and women[2] < women[1] < women[0] <= women[3]
        assert [len(group) for group in men[:3]] == [len(subsets["M25"]) // 4 * n for n in (1, 2, 3)]


def test_an_infeasible_condition():
    people = crowd(60, 30)
    with pytest.raises(JobError, match="M25 is infeasible"):
        nested_subsets(people, split_folds(people, Design())[0][0]["fit"], Design(people_per_condition=40), 0, 42)


def five_people(**impostor_scores):
    """Males 0-2 and females 3-4, two images each. One comparison a unit, but two for the people 0 and 1."""
    pairs = (
        [(2 * p, 2 * p + 1) for p in range(5)] + [(2 * a, 2 * b) for a in range(5) for b in range(a + 1, 5)] + [(1, 3)]
    )
    scores = [0.9, 0.9, 0.2, 0.9, 0.2] + [impostor_scores.get(f"i{a}_{b}", 0.0) for a, b in pairs[5:]]
    return Scored(Pairs.of(np.array(pairs), np.arange(10) // 2, np.arange(5) >= 3), np.array(scores))


def test_hand_worked_weighted_rates():
    scored = five_people(i0_2=0.8, i6_8=0.7, i0_6=0.5)
    assert population_weights("natural", scored.pairs) == pytest.approx([0.6, 0.4, 0.3, 0.1, 0.6])
    assert population_weights("balanced", scored.pairs) == pytest.approx([0.5, 0.5, 1 / 6, 1 / 6, 2 / 3])
    # Going down, the comparisons weigh 0.3 / 3 / 2, then 0.1, then 0.6 / 6.
    found = metrics(
        estimate(scored, scored, np.ones((5, 1)), [0.2], ["natural"]), scored.pairs, ["natural", "balanced"]
    )
    natural, balanced = (dict(zip(METRICS, row[:, 0], strict=True)) for row in found[0, 0])
    assert natural["threshold"] == np.nextafter(0.5, 1)
    assert [natural[key] for key in ("calibration_fpr", "fpr", "fpr_mm", "fpr_ff", "fpr_mf")] == pytest.approx(
        [0.15, 0.15, 1 / 6, 1, 0]
    )
    assert natural["tpr"] == pytest.approx(0.6 * 2 / 3 + 0.4 / 2) and balanced["fpr"] == pytest.approx(1 / 36 + 1 / 6)


def test_tied_scores_go_in_or_out_together():
    tied = five_people(i6_8=0.7, i0_6=0.7)
    assert calibrate(tied, np.ones((5, 1)), "natural", [0.15, 0.2])[:, 0].tolist() == [
        np.nextafter(0.7, 1),
        np.nextafter(0, 1),
    ]


def test_test_scores_cannot_move_a_threshold():
    operate = five_people(i0_2=0.8, i6_8=0.7)
    thresholds = [
        estimate(operate, test, np.ones((5, 1)), [0.1], ["natural"])[0]
        for test in (five_people(), five_people(i0_4=0.99))
    ]
    assert thresholds[0] == thresholds[1]


def test_bootstrap_weights_and_rates_equal_the_plain_loop(monkeypatch):
    monkeypatch.setattr("facejob.jobs.iresnet_folds.rates.BLOCK_VALUES", 1)
    people, random = crowd(24, 8), np.random.default_rng(0)
    counts = bootstrap_counts(people, 60, 1)
    for (gender, collection), size in Counter((p.gender, p.collection) for p in people).items():
        assert set(counts[[(p.gender, p.collection) == (gender, collection) for p in people]].sum(0)) == {size}
    owner = np.arange(32).repeat(3)
    roles = [
        Pairs.of(draw_pairs(owner, range(start, 32, 2), 2, 3, random), owner, np.arange(32) >= 24) for start in (0, 1)
    ]
    operate, test = (Scored(pairs, (random.random(len(pairs.share)) + 0.4 * pairs.genuine).round(1)) for pairs in roles)
    for population in "natural", "balanced":
        fast = estimate(operate, test, counts, [0.2], [population])[:, 0, 0]
        plain = [plain_estimate(operate, test, column, 0.2, population) for column in counts.T]
        np.testing.assert_array_equal(fast[0], [threshold for threshold, _ in plain])
        np.testing.assert_allclose(fast[2:].T, [rates for _, rates in plain], atol=1e-12)
        assert 0 < np.isnan(fast[0]).sum() < 30
    assert interval(np.array([np.nan] * 6 + [1.0] * 94)) == (None, None, 94)


@pytest.fixture
def folders(tmp_path):
    for person in range(3):
        draw_person(tmp_path / f"people/p{person}", person, images=3)
    (tmp_path / "people/identities.csv").write_text("identity,gender\np0,female\np1,male\np2,male\n")
    return tmp_path / "people"


def test_both_duplicate_rules(folders, job_folder):
    job_folder()
    shutil.copy(folders / "p0/0.png", folders / "p0/copy.png")
    shutil.copy(folders / "p1/0.png", folders / "p2/1.png")
    shutil.copy(folders / "p1/0.png", folders / "p2/2.png")
    audit = audit_images(folders, read_roster(folders), None)
    kept = {person.id: [face.path for face in faces] for person, faces in audit.faces.items()}
    assert kept == {"p0": ["p0/0.png", "p0/1.png", "p0/2.png"], "p1": ["p1/1.png", "p1/2.png"]}
    assert audit.report["excluded_image_counts"] == {"duplicate within a person": 1, "duplicate across people": 3}


def test_metadata_from_a_spreadsheet_and_its_faults(folders, tmp_path):
    clean, corrections = read_roster(folders), tmp_path / "corrections.json"
    (folders / "identities.csv").write_bytes(
        "Identity;Gender\r\np0;Female\r\np1; M\r\np2;male\r\n;\r\n".encode("utf-8-sig")
    )
    assert read_roster(folders) == clean
    faults = {
        "unknown id": {"p9": {}},
        "unknown field": {"p0": {"sex": "male"}},
        "conflicting": {"p0": {"person_id": "p1"}},
    }
    for said, content in faults.items():
        corrections.write_text(json.dumps(content))
        with pytest.raises(JobError, match=said):
            read_roster(folders, None, corrections)


@pytest.mark.long
def test_stages_as_separate_runs_give_the_same_numbers(run, card_snippet):
    study = {"conditions": ["M0", "M50"], "folds": 2}
    assert run("iresnet_folds", "smoke", **study)["complete"]
    together = Path("smoke_exports").resolve()
    draw_person(Path(), 0, images=1)
    outputs, _ = open_model(Path("models/M50_fold1_seed42/backbone.safetensors"))([Path("0.png")])
    torch.testing.assert_close(card_snippet()["embed"]("0.png"), outputs[0] / outputs.norm(), atol=1e-4, rtol=0)
    with pytest.raises(JobError, match="adapted on people of this study"):
        params = Params(**JOB.presets["smoke"], **study)
        Fitter(Study.load(Path(), params), params, Path("models/M50_fold0_seed42/backbone.safetensors"))
    assert (
        all((together / f"{name}.csv").exists() for name in TABLES.split()) and len(list(together.glob("*.pdf"))) == 5
    )
    run("iresnet_folds", "smoke", stage="prepare", **study)
    inputs = {"prepared": Path.cwd()}
    for fold, condition in ((fold, condition) for fold in (0, 1) for condition in study["conditions"]):
        run(
            "iresnet_folds",
            "smoke",
            inputs={"prepared": inputs["prepared"]},
            stage="fit",
            fold=fold,
            condition=condition,
            **study,
        )
        inputs[f"fits_{len(inputs)}"] = Path.cwd()
    run("iresnet_folds", "smoke", inputs=inputs, stage="summarize", **study)
    assert all(path.read_text() == Path("smoke_exports", path.name).read_text() for path in together.glob("*.csv"))
    with pytest.raises(JobError, match="targets was"):
        run("iresnet_folds", "smoke", inputs=inputs, stage="summarize", targets=[0.5], **study)
    with pytest.raises(JobError, match="not finite"):
        run(
            "iresnet_folds",
            "smoke",
            inputs={"prepared": inputs["prepared"]},
            stage="fit",
            fold=0,
            condition="M50",
            backbone_lr=1e30,
            **study,
        )


def test_a_wrong_checkpoint_hash(user, folders):
    weights = user.write("weights.pth", "x")
    flags = ["--input", f"data={folders}", "--input", f"checkpoint={weights}", "-p", f"checkpoint_sha256={'0' * 64}"]
    assert "has the SHA-256" in user.error("run", "iresnet_folds", *flags)


@pytest.mark.long
def test_a_killed_fit_resumes_bit_for_bit(user, run):
    run("iresnet_folds", "smoke", stage="prepare")
    prepared, params = Path.cwd(), {"stage": "fit", "fold": 0, "condition": "M50", "updates": 30, "checkpoint_every": 5}
    run("iresnet_folds", "smoke", inputs={"prepared": prepared}, **params)
    fit = ["run", "iresnet_folds", "--preset", "smoke", "--input", f"prepared={prepared}"]
    fit += [word for item in params.items() for word in ("-p", "{}={}".format(*item))]
    process = user.start(*fit)
    assert any(line.startswith(b"step 7 ") for line in iter(process.stdout.readline, b""))
    next(job for job in user.processes() if "facejob.jobs.iresnet_folds" in job.cmdline()).send_signal(signal.SIGKILL)
    user.finish(process, expect=1)
    assert "Resuming after update" in user(*fit, "--resume", "last").stdout
    resumed, weights = user.files(), "models/M50_fold0_seed42/backbone.safetensors"
    torch.testing.assert_close(load(resumed[weights]), load(Path(weights).read_bytes()), rtol=0, atol=0)
    scores = "cells/M50_fold0_seed42/scores_test.csv"
    assert resumed[scores] == Path(scores).read_bytes()
