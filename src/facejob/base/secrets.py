"""Secrets on this machine: from the environment, or else the system's keyring."""

import json
import os
import re
from base64 import b64encode, urlsafe_b64encode
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from urllib.parse import quote, quote_plus

from facejob.base.errors import FacejobError
from facejob.base.settings import config_file

_SERVICE = "facejob"
_SHORTEST, _SHORTEST_PART = 4, 8


def check_variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        # What was typed may be the secret itself, so it is not repeated.
        raise FacejobError("a variable's name has only letters, digits and underscores, and no value.")
    return name


def secret_forms(secrets: Iterable[str]) -> list[str]:
    """All the ways in which they may be written, the longest first: as they are, in a URL, in JSON and in base64."""
    forms: set[str] = set()
    for secret in (secret for secret in secrets if len(secret) >= _SHORTEST):
        data = os.fsencode(secret)
        quoted = {quote(data, safe=""), quote(data), quote_plus(data)}
        forms |= {secret, *secret.splitlines(), json.dumps(secret)[1:-1], *quoted}
        forms |= {re.sub(r"%[0-9A-F]{2}", lambda found: found[0].lower(), form) for form in quoted}
        for encode in b64encode, urlsafe_b64encode:
            # Inside a longer text, such as `user:secret`, it may start at any of three offsets. Only the letters
            # that depend on nothing before or after it are known.
            inner = (encode(bytes(n) + data)[(0, 2, 3)[n] : (n + len(data)) * 4 // 3] for n in range(3))
            forms |= {encode(data).decode(), *(form.decode() for form in inner if len(form) >= _SHORTEST_PART)}
    return sorted((form for form in forms if len(form) >= _SHORTEST), key=lambda form: (-len(form), form))


def saved_names() -> list[str]:
    """Keyrings can't be listed, and are slow to open, so we keep the names."""
    try:
        return config_file().with_name("secret-names.txt").read_text().split()
    except FileNotFoundError:
        return []


def find_secret(name: str) -> str | None:
    if os.environ.get(name) or name not in saved_names():
        return os.environ.get(name) or None
    with _keyring(name):
        import keyring

        return keyring.get_password(_SERVICE, name)


def save_secret(name: str, value: str) -> None:
    with _keyring(check_variable_name(name)):
        import keyring

        keyring.set_password(_SERVICE, name, value)
    _write_names({*saved_names(), name})


def remove_secret(name: str) -> None:
    if name not in saved_names():
        raise FacejobError(f"there is no saved secret {name}. See `facejob secrets list`.")
    with _keyring(name):
        import keyring

        with suppress(keyring.errors.PasswordDeleteError):
            keyring.delete_password(_SERVICE, name)
    _write_names(set(saved_names()) - {name})


def _write_names(names: set[str]) -> None:
    config_file().parent.mkdir(parents=True, exist_ok=True)
    config_file().with_name("secret-names.txt").write_text("".join(f"{name}\n" for name in sorted(names)))


@contextmanager
def _keyring(name: str) -> Iterator[None]:
    from keyring.errors import KeyringError

    try:
        yield
    except KeyringError:
        raise FacejobError(
            f"this machine has no unlocked keyring, as is usual without a desktop. Set the variable {name} "
            "in your shell instead: facejob reads it from there first."
        ) from None
