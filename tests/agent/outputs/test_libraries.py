"""Unchanged scripts on real training libraries lose their host: once in their first save, and once late."""

import pytest

from bench.libraries.catalog import LIBRARIES
from bench.libraries.environment import libraries_python
from bench.libraries.training import Training

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.long
def test_it_resumes_and_ends_with_the_weights_of_an_unbroken_run(library, minio, tmp_path):
    outcome = Training(library, 0, 2, minio, tmp_path / "user", libraries_python()).run()
    assert outcome.violation is None, outcome
