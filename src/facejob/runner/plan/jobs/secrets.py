"""Keeping a declared secret out of what is recorded about a run."""

import json
from collections.abc import Iterable

from facejob.base.errors import FacejobError
from facejob.base.secrets import find_secret, secret_forms
from facejob.images.contents import SHORTEST_IN_TEXT


def refuse_repeated_secrets(names: Iterable[str], recorded: Iterable[object]) -> None:
    """`recorded` is text, or values that JSON can hold."""
    texts = None
    for name in names:
        texts = texts or [text if isinstance(text, str) else json.dumps(text, default=str) for text in recorded]
        for form in secret_forms([find_secret(name) or ""]):
            if any(
                form in text if len(form) >= SHORTEST_IN_TEXT else text.rpartition("=")[2] == form for text in texts
            ):
                raise FacejobError(
                    f"a parameter, argument, variable or note repeats the secret {name}, and those are stored with the "
                    f'run. The job has it as the variable {name}: read that, or write "${name}" in a --command.'
                )
