"""Which cases of a costly test the quick suite runs."""

import pytest


def first_quick(cases, count=1):
    """For `parametrize`: the cases after the first `count` are slow."""
    rows = (case if isinstance(case, tuple) else (case,) for case in cases[count:])
    return [*cases[:count], *(pytest.param(*row, marks=pytest.mark.slow) for row in rows)]
