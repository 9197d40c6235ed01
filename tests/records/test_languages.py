"""Properties of the small parsers and formats."""

import fnmatch
import io
import os
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from facejob.base import units
from facejob.base.errors import FacejobError
from facejob.base.globs import Globs
from facejob.base.text import log_text, one_line
from facejob.metrics.files import parse_metrics, parse_series
from facejob.metrics.gates import Gate
from facejob.providers.gpus import GpuRequest, family_of
from facejob.records.ids import next_run_id, spell
from facejob.records.manifest import Manifest
from facejob.reports.charts import ticks
from facejob.store.tar import TAR_END, tar_header, tar_padding

finite = st.floats(allow_nan=False, allow_infinity=False, min_value=-1e290, max_value=1e290)
names = st.text("ab.*?[]!-\\ \n", min_size=1, max_size=6).filter(lambda name: name.strip("."))


@given(st.integers(1, 3599))
def test_durations_read_back(seconds):
    assert units.parse_duration(units.duration(seconds), "it") == seconds


@pytest.mark.parametrize("text", ["30", "", "m", "-5m", "1e9s", "5 months", "400d", "1,5h", "10ms"])
def test_doubtful_durations_are_refused(text):
    with pytest.raises(FacejobError):
        units.parse_duration(text, "it")


@given(st.sampled_from([">=", ">", "<=", "<", "=="]), finite, finite)
def test_gates_compare_as_python_does(comparison, threshold, value):
    gate = Gate.parse(f" eval.acc {comparison} {threshold!r} ")
    assert Gate.parse(str(gate)) == gate
    assert gate.judge({"eval": {"acc": value}}).passed == eval(f"{value!r} {comparison} {threshold!r}")


@pytest.mark.parametrize(
    "text", ["acc", "acc=0.9", "acc=>0.9", "acc>=95%", "acc>=0,9", "acc>=nan", "acc>=1e999", "a>1 or 1"]
)
def test_doubtful_gates_are_refused(text):
    with pytest.raises(FacejobError):
        Gate.parse(text)


@given(names, names)
def test_a_glob_matches_itself_and_its_contents_and_never_crashes(glob, other):
    assert glob in Globs([glob]) and f"{glob}/{other}" in Globs([glob]) and f"x/{glob}" in Globs([glob], anywhere=True)


@given(
    st.text("ab*?", min_size=1, max_size=5).filter(lambda glob: "**" not in glob), st.text("ab", min_size=1, max_size=5)
)
def test_globs_agree_with_fnmatch_within_a_folder(glob, name):
    assert (name in Globs([glob])) == fnmatch.fnmatchcase(name, glob)


def test_globs_start_at_the_top():
    assert "out/a.pt" not in Globs(["*.pt"]) and "a.pt" in Globs(["**/*.pt"]) and "x/y/a.pt" in Globs(["**/*.pt"])
    assert "e3" in Globs(["e[0-9]"]) and "e3" not in Globs(["e[!0-9]"])


@given(st.text())
def test_shown_text_has_no_escapes(text):
    assert not {"\x1b", "\x9b", "\x07"} & set(log_text(text) + one_line(text)) and "\n" not in one_line(text)


@given(st.binary(max_size=40) | st.sampled_from([b'{"a": "\\ud800"}', b"[" * 100_000, b'{"a": 1e999, "b": NaN}']))
def test_any_metrics_file_is_read_or_refused(data):
    try:
        assert isinstance(parse_metrics(data), dict)
    except ValueError:
        assert all(isinstance(row, dict) for row in parse_series(data))


@given(
    st.dictionaries(st.binary(min_size=1, max_size=150).filter(lambda n: not {0, 47} & set(n)), st.binary(max_size=700))
)
def test_our_tar_is_a_tar(files):
    data = b"".join(tar_header(os.fsdecode(n), len(d)) + d + tar_padding(len(d)) for n, d in files.items()) + TAR_END
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        assert {os.fsencode(member.name): tar.extractfile(member).read() for member in tar} == files


@given(st.integers(0, 2**50 - 2))
def test_the_next_id(number):
    assert next_run_id(spell(number, 10)) == spell(number + 1, 10)


@given(finite, finite)
def test_ticks_enclose_their_range(one, other):
    low, high = sorted([one, other])
    found = ticks(low, high)
    slack = (found[-1] - found[0]) * 1e-6
    assert found[0] - slack <= low and high <= found[-1] + slack and slack > 0 and len(found) <= 9


def test_one_naming_of_gpus():
    named = {"NVIDIA A100-SXM4-80GB": "a100", "A100 PCIE": "a100", "NVIDIA GeForce RTX 4090": "rtx4090", "A10G": "a10"}
    named |= {
        "Tesla T4": "t4",
        "NVIDIA L40S": "l40s",
        "NVIDIA RTX A6000": "a6000",
        "H100 NVL": "h100",
        "4090": "rtx4090",
    }
    assert {name: family_of(name) for name in named} == named
    assert [GpuRequest.parse(text) for text in ("H100:2", "cheap", "a100-80gb", "24GB:4")] == [
        GpuRequest("h100", 0, 2),
        GpuRequest(),
        GpuRequest("a100", 80),
        GpuRequest(None, 24, 4),
    ]


def test_a_newer_format_asks_for_an_upgrade():
    with pytest.raises(FacejobError, match="newer facejob"):
        Manifest.parse(b'{"format": 3, "files": "other"}', "it")
