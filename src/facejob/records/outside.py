"""The names under which a run stores what its job wrote outside its folder."""

import os
import posixpath
from collections.abc import Collection

from facejob.base.errors import FacejobError
from facejob.base.globs import CREDENTIALS, Globs

PREFIX = "_outside/"
BESIDE, HOME, ROOT, INPUTS = "beside/", "home/", "root/", "inputs/"
"""What follows the prefix for `../`, for `~/`, for `/`, and for the inputs."""

NEVER_KEPT = Globs(
    [
        *CREDENTIALS,
        *(".kaggle", "kaggle.json", ".docker", ".azure", ".gnupg", ".huggingface"),
        *("**/huggingface/token", "**/huggingface/stored_tokens", "**/.local/share/*keyring*"),
        *(".s3cfg", ".boto", "rclone.conf", "*.pem", "*.key", "id_rsa*", "id_ecdsa*", "id_ed25519*", "krb5cc_*"),
        *(f"{HOME}.config", f"{ROOT}root/.config", f"{ROOT}home/*/.config", f"{BESIDE}scratch"),
        *(ROOT + path for path in ("proc", "sys", "dev", "run/secrets", "var/run/secrets", "facejob-stores")),
    ],
    anywhere=True,
)
"""Over names without the prefix. Not even --output brings these."""


def stored_globs(output: str, input_names: Collection[str]) -> str:
    """The glob over stored names for what --output was given. Its own result comes back unchanged."""
    parts = [part for part in output.split("/") if part not in ("", ".")]
    first = "/" if output.startswith("/") else parts.pop(0) if parts else ""
    if ".." in parts:
        raise FacejobError(f"--output {output} may have `..` only once, at its start. Or give an absolute path.")
    if first.startswith("~") and first != "~":
        raise FacejobError(f"--output {output} names another user's home. Write ~/ for the job's own.")
    if first == ".." and parts[:1] == ["work"]:
        return stored_globs("/".join([".", *parts[1:]]), input_names)
    if not first or (first in ("/", "~", "..") and not parts):
        raise FacejobError(f"--output {output} is too wide. Name a file or a folder, such as model.pt.")
    area = INPUTS + first if first in input_names else {"/": ROOT, "~": HOME, "..": BESIDE}.get(first)
    if area is None:
        return output
    if (name := posixpath.join(area, *parts)) in NEVER_KEPT:
        raise FacejobError(f"--output {output} is never kept: it is a place for credentials, devices or scratch files.")
    return PREFIX + name


def portable_output(output: str) -> str:
    """The shell has expanded `~` to this machine's home, and the job may have another."""
    home = os.path.expanduser("~").rstrip("/")
    return f"~{output.removeprefix(home)}" if home and f"{output}/".startswith(f"{home}/") else output


def as_written(name: str) -> str:
    """A stored name or glob as the job would write it."""
    for area, start in (BESIDE, "../"), (HOME, "~/"), (ROOT, "/"), (INPUTS, ""):
        if name.startswith(PREFIX + area):
            return start + name.removeprefix(PREFIX + area)
    return name
