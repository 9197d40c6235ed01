import statistics

import pytest
from hypothesis import given, strategies

from facejob.base.errors import FacejobError
from facejob.runner.plan.search_space import Range, SearchSpace


def cells(sample=None, seed=0, grid=(), **ranges):
    return SearchSpace.parse(dict(grid), ranges, sample, seed).cells({"fixed": 1})


def test_a_sample_is_seeded_and_a_larger_one_begins_with_it():
    space = {"lr": "1e-5:1e-2:log", "grid": {"act": "relu,gelu"}}
    drawn = cells(600, **space)
    assert cells(5, **space) == drawn[:5] != cells(5, seed=1, **space)
    assert 2e-4 < statistics.median(float(cell["lr"]) for cell in drawn) < 5e-4
    assert {cell["act"] for cell in drawn} == {"relu", "gelu"}


def test_a_sample_of_few_values_has_each_once():
    assert sorted(cell["n"] for cell in cells(4, n="2:5")) == ["2", "3", "4", "5"]
    assert len({str(cell) for cell in cells(6, grid={"a": "1,2", "b": "x,y,z"})}) == 6
    assert len(cells(100, momentum="0.9999:0.99999")) == 100


@pytest.mark.parametrize(
    ("text", "whole"),
    [
        ("2:8", True),
        ("16:256:log", True),
        ("0:1", False),
        ("0:1:int", True),
        ("2.0:8", False),
        (" 2 : 8 :Float", False),
    ],
)
def test_whole_bounds_give_whole_numbers(text, whole):
    assert Range.parse("x", text).at(0.37).isdigit() == whole


@given(strategies.floats(1e-9, 1e6), strategies.floats(1.001, 1e6), strategies.floats(0, 1), strategies.booleans())
def test_a_value_is_within_its_range(low, factor, share, log):
    assert low <= float(Range.parse("x", f"{low}:{low * factor}{':log' * log}").at(share)) <= low * factor


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"x": "0:1"}, "--sample N"),
        ({"sample": 0, "x": "0:1"}, "from 1 to"),
        ({"sample": 9, "x": "2:5"}, "the 4 different"),
        ({"sample": 2, "x": "0:1:log"}, "above 0"),
        ({"sample": 2, "x": "3:1"}, "less than"),
        ({"sample": 2, "x": "0.5:3:int"}, "whole"),
        *(({"sample": 2, "x": text}, "LOW:HIGH") for text in ("1", "0,1:0,5", "0:inf", "0:1:0.1", "1e-5..1e-2")),
        ({"sample": 2, "fixed": "0:1"}, "both with -p and with --range"),
        ({"sample": 2, "x": "0:1", "grid": {"x": "1"}}, "both with --grid and with --range"),
        ({"grid": dict.fromkeys("abcde", "1,2,3,4,5,6,7")}, "16,807 cells"),
    ],
)
def test_bad_spaces_are_refused(arguments, said):
    with pytest.raises(FacejobError, match=said):
        cells(**arguments)
