"""Which file speaks for a metric."""

import json
from types import SimpleNamespace

import pytest

from facejob.metrics.files import MetricFile, formats_of
from facejob.metrics.merging import curves, final_metrics
from tests.metrics.events import events

EVENTS = "events.out.tfevents.1.host"


def table(*values, first=0):
    return "epoch,acc\n" + "".join(f"{epoch},{value}\n" for epoch, value in enumerate(values, first))


def state(value):
    return json.dumps({"global_step": 1, "log_history": [{"step": 1, "acc": value}]})


def found(files, named=(), inherited=()):
    """Each is newer than the one before."""
    data = {name: text.encode() if isinstance(text, str) else text for name, text in files.items()}
    return [
        (
            MetricFile(name, len(data[name]), [*data].index(name), lambda name=name: [data[name]], name in inherited),
            kind,
        )
        for name, kind in formats_of(data, SimpleNamespace(metric_files=named, workdir="")).items()
    ]


RIGHT, WRONG = '{"acc": 0.9}', '{"acc": 0.1}'


@pytest.mark.parametrize(
    "files",
    [
        {"metrics.json": RIGHT, "out/all_results.json": WRONG, "metrics.jsonl": WRONG},
        {"o/eval_results.json": RIGHT, "o/all_results.json": WRONG, "o/trainer_state.json": state(0.1)},
        {"o/checkpoint-10/trainer_state.json": state(0.9), "o/checkpoint-9/trainer_state.json": state(0.1)},
        {"o/trainer_state.json": state(0.9), "o/checkpoint-9/trainer_state.json": state(0.1)},
        {"l/version_10/metrics.csv": table(1, 0.8999999761581421), "l/version_9/metrics.csv": table(0.1)},
        {"runs/detect/train2/results.csv": table(0.9), "runs/detect/train/results.csv": table(0.1)},
        {f"runs/Jan06_10-00-00_vm/{EVENTS}": events({"acc": [0.5, 0.9]})},
        {"outputs/2026-01-06/10-00-00/metrics.json": RIGHT, "search_results.json": WRONG},
        {f"o/runs/a/{EVENTS}": events({"train/acc": [0.1, 0.9]}), "o/checkpoint-1/trainer_state.json": state(0.1)},
        {"metrics.jsonl": f"{WRONG}\n{RIGHT}\n"},
        {"log/metrics.csv": table(0.9), "hub/models--a--b/snapshots/1/all_results.json": WRONG},
        {
            "log/metrics.csv": table(0.9),
            "base/all_results.json": WRONG,
            "base/.cache/huggingface/download/all_results.json.metadata": "",
        },
    ],
)
def test_the_first_file_is_the_right_one(files):
    final = final_metrics(found(files))
    assert (final.values["acc"], final.sources["acc"], final.notes) == (0.9, next(iter(files)), [])


@pytest.mark.parametrize(
    ("files", "values"),
    [
        ({f"cv/fold{n}/version_0/{EVENTS}": events({"a": [n]}) for n in (1, 2)}, {"fold1/a": 1, "fold2/a": 2}),
        (
            {f"t/{EVENTS}": events({"a": [1]}), f"t/validation/{EVENTS}": events({"a": [2]})},
            {"a": 1, "validation/a": 2},
        ),
        ({"metrics.csv": table(0.9, "nan")}, {"acc": "NaN", "epoch": 1}),
        ({"metrics.jsonl": f"{RIGHT}\n{{'acc': 0.1}}\n"}, {}),
        ({"metrics.json": "{", "all_results.json": RIGHT}, {}),
        ({"checkpoint-1/trainer_state.json": state(0.9), "checkpoint-2/trainer_state.json": "{"}, {}),
        ({"metrics.json": '{"a": [1], "b": {"c": 2}}', "metrics.jsonl": RIGHT}, {"a": [1], "b": {"c": 2}}),
        ({"metrics.json": '{"a": 1}', "all_results.json": RIGHT}, {"a": 1, "acc": 0.9}),
    ],
)
def test_nothing_is_guessed(files, values):
    assert final_metrics(found(files)).values == values


def test_a_named_file_stands_alone_even_if_it_is_missing():
    files = {"scores/f1.json": '{"f1": 0.5}', "all_results.json": RIGHT}
    assert final_metrics(found(files, ["scores"]), only_named=True).values == {"f1": 0.5}
    assert final_metrics(found(files, ["other.json"]), only_named=True).values == {}


def test_a_resumed_run_has_the_earlier_curve_but_not_its_score():
    files = {
        "version_0/metrics.csv": "epoch,acc,f1\n0,1,7\n1,2,7\n2,3,7\n",
        "version_1/metrics.csv": table(4, 5, first=2),
    }
    both = found(files, inherited=["version_0/metrics.csv"])
    assert final_metrics(both).values == {"acc": 5, "epoch": 3} and list(curves(both)["acc"].ys) == [1, 2, 4, 5]
