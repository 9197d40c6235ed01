import pytest
from hypothesis import given
from hypothesis import strategies as st

from facejob.base.errors import FacejobError
from facejob.metrics.gates import Gate

finite = st.floats(allow_nan=False, allow_infinity=False, min_value=-1e290, max_value=1e290)


@given(st.sampled_from([">=", ">", "<=", "<", "=="]), finite, finite)
@pytest.mark.quick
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
