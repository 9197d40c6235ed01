"""One look into the code's files, for credentials and for what the job will use. Unchanged ones aren't read again."""

import os
import re
import time
from array import array
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from facejob.base.errors import FacejobError
from facejob.base.secrets import secret_forms
from facejob.base.text import some
from facejob.base.units import MIB
from facejob.images.bundle import SETTLED_NS
from facejob.images.recipe import digest_of
from facejob.images.selection import ASIDE, CODE_ENDINGS, Selection

SHORTEST_IN_TEXT = 8
"""A shorter secret turns up in text by chance."""
_LARGEST, _LARGEST_CODE = MIB, 32 * MIB
_COMPILES = re.compile(
    rb"torch\.compile\b|torch_compile|import triton|cpp_extension import[^\n]*\bload|cpp_extension\.load"
)


def look_into(
    selection: Selection,
    cache: Path,
    top: Path,
    secrets: Iterable[str],
    *,
    needed: Collection[str],
    allowed: Collection[str],
) -> None:
    """Credentials are left out. Code that holds one is refused, since the job may not do without it."""
    forms = [os.fsencode(form) for form in secret_forms(s for s in secrets if len(s) >= SHORTEST_IN_TEXT)]
    forms = [form for form in forms if len(form) >= SHORTEST_IN_TEXT]
    memory, known = cache / "code" / f"plain-{digest_of(os.fsencode(top), *forms)}", array("q")
    with suppress(OSError, ValueError):
        known.frombytes(memory.read_bytes())
    plain, settled, left_out = set(known), time.time_ns() - SETTLED_NS, []
    if not (unknown := [file for file in selection.files if file.stamp not in plain and not file.link]):
        return
    from facejob.images.credentials import Verdict, judge

    for file in unknown:
        is_code = file.name.endswith(CODE_ENDINGS)
        data = file.read() if file.size <= (_LARGEST_CODE if is_code else _LARGEST) else b""
        # A copy that was made of a link has two names.
        names = {file.name.rpartition("/")[2], file.location.rpartition("/")[2]}
        found = next(filter(None, (judge(name, data, forms) for name in names)), None)
        reads_params = b"FACEJOB_PARAMS" in data and not file.name.endswith((".md", ".rst", ".txt"))
        compiles = (
            is_code and (b"compile" in data or b"triton" in data or b"cpp_ext" in data) and _COMPILES.search(data)
        )
        selection.reads_params |= reads_params
        selection.compiles_kernels |= bool(compiles) and not ASIDE.search(file.name)
        if not (found or reads_params or compiles) and file.changed_ns < settled:
            plain.add(file.stamp)
        if not found or file.name in allowed:
            continue
        may_run = is_code and not ASIDE.search(file.name) and not file.name.endswith(".ipynb")
        if file.name in needed or (found[0] is Verdict.HOLDS_ONE and may_run):
            raise FacejobError(
                f"{file.location} has a credential on line {found[1]}, and code is stored with the run. Read it from "
                f"a variable and add --secret NAME. If it is no secret, add --ship {file.name}."
            )
        left_out.append(file.name)
    if left_out:
        targets = {os.path.normpath(name) for name in left_out}
        links = [f.name for f in selection.files if f.link and os.path.normpath(f"{f.name}/../{f.link}") in targets]
        selection.drop([*left_out, *links])
        selection.notes.append(f"credentials are not shipped: {some(left_out)}. Pass what the job needs with --secret.")
    if len(plain) > len(known):
        with suppress(OSError):
            memory.parent.mkdir(0o700, parents=True, exist_ok=True)
            memory.write_bytes(array("q", plain & {file.stamp for file in selection.files}).tobytes())
