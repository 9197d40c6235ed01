"""The flags of a run, as Python programs and files give them."""

from pathlib import Path

import pytest

from facejob.base.errors import FacejobError
from facejob.base.settings import parse_toml
from facejob.base.units import parse_duration
from facejob.runner.plan.request import RunRequest


def test_plain_python_values_are_taken():
    request = RunRequest.of(
        job=Path("train.py"), timeout=60, grace=0.5, outputs="model.pt", args=("--lr", 0.1), env={"N": 1}, gpu=None
    )
    assert (parse_duration(request.timeout, ""), parse_duration(request.grace, "")) == (60, 0.5)
    assert (request.job, request.outputs, request.args) == ("train.py", ["model.pt"], ["--lr", "0.1"])
    assert request.env == {"N": "1"}


@pytest.mark.parametrize(
    ("flags", "said"),
    [({"timout": "1h"}, "timeout"), ({"retries": "many"}, "retries should be"), ({"params": ["lr"]}, "params should")],
)
def test_a_wrong_flag_is_named(flags, said):
    with pytest.raises(FacejobError, match=said):
        RunRequest.of(job="train.py", **flags)


@pytest.mark.parametrize("text", ["a = " + "[" * 5000 + "]" * 5000, "a" + ".a" * 2000 + " = 1"], ids=["lists", "keys"])
def test_deeply_nested_toml_is_refused(text):
    with pytest.raises(FacejobError, match="too deeply"):
        parse_toml(text, "facejob.toml")
