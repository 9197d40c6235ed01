"""SSH to a rented host's own agent. Each lease has a key for either end, so neither is taken on trust.

Both come from one secret on this machine. The host gets its own key and the public half of the user's.
"""

import hmac
import os
import re
import secrets
import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from facejob.base.errors import FacejobError
from facejob.store.backends.folder import FolderStore

KEYS_VARIABLE, PORT_VARIABLE = "FACEJOB_SSH_KEYS", "FACEJOB_SSH_PORT"
PORT = 22


def host_variables(home: Path, lease_id: str) -> dict[str, str]:
    """For the host's environment. With them, the agent listens on PORT."""
    keys = f"{_seed(home, lease_id, 'host').hex()}:{_public_key(_seed(home, lease_id, 'user')).split()[1]}"
    return {KEYS_VARIABLE: keys, PORT_VARIABLE: str(PORT)}


def command_for(
    home: Path, lease_id: str, address: str, port: int, command: Sequence[str], *, terminal: bool
) -> list[str]:
    key, known = _folder(home) / f"{lease_id}.key", _folder(home) / f"{lease_id}.known"
    files = FolderStore(_folder(home), durable=False)
    files.put(known.name, f"{lease_id} {_public_key(_seed(home, lease_id, 'host'))}\n".encode())
    if not key.exists():
        files.put(key.name, private_key_file(_seed(home, lease_id, "user")).encode())
    key.chmod(0o600)
    options = {
        "IdentityFile": _quoted(key),
        "IdentitiesOnly": "yes",
        "IdentityAgent": "none",
        "UserKnownHostsFile": _quoted(known),
        "HostKeyAlias": lease_id,
        "StrictHostKeyChecking": "yes",
        "UpdateHostKeys": "no",
        "ControlPath": "none",
        "BatchMode": "yes",
    }
    return ssh_command(f"root@{address}", port, command, terminal=terminal, options=options)


def ssh_command(
    login: str, port: int | None, command: Sequence[str], *, terminal: bool, options: dict[str, str] | None = None
) -> list[str]:
    """To a stranger's machine, which gets none of the user's keys or ports, whatever their config says."""
    if not re.fullmatch(r"\w[\w.-]*@[\w:][\w.:-]*", login):
        raise FacejobError(f"the provider gave {login!r} as the host's address.")
    settings = {
        **(options or {}),
        "ForwardAgent": "no",
        "ForwardX11": "no",
        "ClearAllForwardings": "yes",
        "LogLevel": "ERROR",
        "ConnectTimeout": "20",
        "ServerAliveInterval": "15",
    }
    flags = ["-tt" if terminal else "-T", *(f"-o{name}={value}" for name, value in settings.items())]
    return ["ssh", *flags, *([f"-p{port}"] if port else []), "--", login, shlex.join(command)]


def private_key_file(seed: bytes) -> str:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key = Ed25519PrivateKey.from_private_bytes(seed)
    return key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()).decode()


def _public_key(seed: bytes) -> str:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

    key = Ed25519PrivateKey.from_private_bytes(seed).public_key()
    return key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()


def _folder(home: Path) -> Path:
    return home / "ssh"


def _quoted(path: Path) -> str:
    return '"{}"'.format(path.as_posix().replace("%", "%%"))


def _seed(home: Path, lease_id: str, end: str) -> bytes:
    path = _folder(home) / "secret"
    if not path.exists():
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        partial = path.with_name(secrets.token_hex(8))
        partial.write_bytes(secrets.token_bytes(32))
        with suppress(FileExistsError):  # Of two commands that make it at once, the first wins.
            os.link(partial, path)
        partial.unlink()
    return hmac.digest(path.read_bytes(), f"{lease_id} {end}".encode(), "sha256")
