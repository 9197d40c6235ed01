"""Each format, as libraries write it and as people save it again."""

import json
import math
import struct
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from facejob.metrics.files import Format, MetricFile, read
from tests.metrics.events import events, field, record

TABLE = "epoch,step,loss,acc\n0,9,0.9,\n0,9,,0.6\n1,19,,0.925\n1,19,0.25,\n"
FINAL = {"epoch": 1, "step": 19, "loss": 0.25, "acc": 0.925}


def reading(name, data, kind=Format.NAMED):
    data = data.encode() if isinstance(data, str) else data
    return read(MetricFile(name, len(data), 0, lambda: [data[:21], data[21:]]), kind)


def points(curve):
    return list(zip(curve.drawable().xs, curve.drawable().ys, strict=True))


@pytest.mark.parametrize(
    "saved",
    [
        TABLE,
        TABLE.replace("\n", "\r\n").encode("utf-8-sig"),
        TABLE.replace("\n", "\r"),
        TABLE.replace(",", "\t").encode("utf-16"),
        TABLE.replace(",", ";").replace(".", ","),
        TABLE.replace(",", " ,   "),
        TABLE.replace("0.6", "\uff10\uff0e\uff16"),
        "sep=;\n" + TABLE.replace(",", ";"),
        "Results of run 3,,,\nSaved on,2026,,\n,,,\n" + TABLE + ",,,\n\nAverage,,0.5,0.7\n",
        TABLE.replace("0.925", "92.5%").replace("0.6", "60%"),
        TABLE.replace("0.925", '"0,925"').replace(",,", ",N/A,").replace("0.9,", '"0,9",'),
        TABLE.replace("1,19,,", "epoch,step,loss,acc\n1,19,,"),
        "step,epoch,metric,value\n9,0,loss,0.9\n9,0,acc,0.6\n19,1,acc,0.925\n19,1,loss,0.25\n",
    ],
)
def test_a_table_however_it_is_saved(saved):
    found = reading("metrics.csv", saved)
    assert {"epoch": 1} | found.final == FINAL
    assert points(found.curves["acc"]) == [(9, 0.6), (19, 0.925)]


def test_a_doubtful_number_is_refused_and_predictions_are_no_metrics():
    with pytest.raises(ValueError, match="1,234 may part thousands or decimals"):
        reading("a.csv", 'step,loss\n1,"1,234"\n')
    assert reading("a.csv", 'step,loss\n"1,234",0.5\n').final == {"step": 1234, "loss": 0.5}
    assert reading("results.csv", "id,score\n1,0.99\n", Format.TABLE).final == {}
    assert reading("a.csv", "f1\n0.5\n").final == {"f1": 0.5}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", '{"step": 1, "val": {"acc": 0.5}}\r\n\r\n7\n{"step": 2, "val": {"acc": 0.75}}\n{"step": 3, "va'),
        ("a.jsonl", '{"step": 0}\n{"step": 1, "val": {"acc": 0.5}}\n{"step": 2, "val": {"acc": 0.75}}\n{"step": 2}'),
        ("log.txt", '{"epoch": 1, "val.acc": 0.5}\n{"epoch": 2, "val.acc": 0.75}\n'),
        ("a.json", '[{"step": 1, "val.acc": 0.5}, {"step": 2, "val.acc": 0.75}, {"step": 3, "val.acc": null}]'),
        ("a.jsonl", '{"step": "1", "val.acc": "0.5000"}\r{"step": "2", "val.acc": "7.5e-01"}\r'),
        ("history.json", '{"val.acc": [0.5, 0.75]}'),
        ("a.json", '{"global_step": 2, "log_history": [{"step": 1, "val.acc": 0.5}, {"step": 2, "val.acc": 0.75}]}'),
    ],
)
def test_histories_in_json(name, text):
    found = reading(name, text.encode("utf-16"))
    assert found.final["val.acc"] == 0.75 and points(found.curves["val.acc"]) == [(1, 0.5), (2, 0.75)]


@pytest.mark.parametrize(
    ("steps", "drawn"),
    [
        ([1, 2, 3, 2, 3, 4], [(1, 0), (2, 3), (3, 4), (4, 5)]),
        ([1, 2, 1, 2, 1, 2], [(n + 1, n) for n in range(6)]),
        ([1, None, 3], [(1, 0), (3, 2)]),
    ],
)
def test_steps_that_go_back(steps, drawn):
    text = "\n".join(json.dumps({"step": step, "y": y}) for y, step in enumerate(steps))
    assert points(reading("a.jsonl", text).curves["y"]) == drawn


def test_events_of_torch_and_tensorflow_with_a_cut_off_end():
    tensor = field(8, b"\x08\x01" + field(4, struct.pack("<f", 0.75)))
    picture = field(4, b"\x89PNG" * 50)
    others = record(b"\x10\x05" + field(5, field(1, field(1, b"tf") + tensor) + field(1, field(1, b"im") + picture)))
    data = events({"hp_metric": [-1], "loss": [2, 0], "nan": [1, math.nan]}) + others + events({"loss": [9]})[:-6]
    found = reading("events.out.tfevents.1.host", data)
    assert str(found.final) == "{'loss': 0.0, 'nan': nan, 'tf': 0.75}"
    assert [points(curve) for curve in found.curves.values()] == [[(0, 2), (1, 0)], [(0, 1)], [(5, 0.75)]]


pieces = [*'\n,;"{}[]:%.-e01', "step", '"step"', "value", "name", "1e999", "NaN", "9" * 400, '"\\ud800"', '{"a":1}']


@settings(max_examples=300, derandomize=True)
@given(
    st.sampled_from(["a.json", "a.jsonl", "a.csv", "events.out.tfevents.1"]),
    st.lists(st.sampled_from(pieces), max_size=30).map("".join) | st.binary(max_size=40) | st.just("[" * 100_000),
)
def test_any_file_is_read_or_refused(name, data):
    with suppress(ValueError):
        found = reading(name, data)
        assert all(len(curve.xs) == len(curve.ys) for curve in found.curves.values()) or pytest.fail("uneven")
