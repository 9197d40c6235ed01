"""Which cases of a costly test are run for every change."""

import pytest


def first_only(cases, count=1):
    """For `parametrize`: the cases after the first `count` are long."""
    rows = (case if isinstance(case, tuple) else (case,) for case in cases[count:])
    return [*cases[:count], *(pytest.param(*row, marks=pytest.mark.long) for row in rows)]
