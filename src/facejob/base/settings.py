"""Settings: from flags, then FACEJOB_* variables, then facejob.toml, then the user's config."""

import getpass
import os
import tomllib
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from facejob.base.errors import FacejobError

_DEEPEST = 32
PROJECT_FILE = "facejob.toml"
FETCHED_FOLDER = "facejob-runs"
"""Where fetched files and reports go by default. It is never shipped as code."""
# A cloned repository must not be able to send keys elsewhere, or to waive a guard.
PROJECT_SETTINGS = (
    "store",
    "fallback_store",
    "on",
    "base_image",
    "registry",
    "docker_network",
    "cuda",
    "kubernetes_namespace",
    "kubernetes_storage_class",
    "kubernetes_shared_storage_class",
    "kubernetes_node_selector",
    "kubernetes_tolerations",
    "slurm_partition",
    "slurm_account",
    "slurm_qos",
    "slurm_constraint",
    "slurm_modules",
    "slurm_options",
    "slurm_time_limit",
    "slurm_runtime",
)


@dataclass(frozen=True)
class Settings:
    home: Path
    store: str
    fallback_store: str | None = None
    on: str | None = None
    user: str | None = None
    python: str | None = None
    base_image: str | None = None
    registry: str | None = None
    docker_network: str | None = None
    cuda: str | None = None
    boot_timeout: str = "15m"
    provider_poll: str | None = None
    agent_libraries: str = "store"
    store_role: str | None = None
    runpod_url: str = "https://api.runpod.io"
    vast_url: str = "https://console.vast.ai"
    cloudflare_url: str = "https://api.cloudflare.com"
    kubernetes_namespace: str | None = None
    kubernetes_storage_class: str | None = None
    kubernetes_shared_storage_class: str | None = None
    kubernetes_node_selector: str | None = None
    kubernetes_tolerations: str | None = None
    slurm_partition: str | None = None
    slurm_account: str | None = None
    slurm_qos: str | None = None
    slurm_constraint: str | None = None
    slurm_modules: str | None = None
    slurm_options: str | None = None
    slurm_time_limit: str | None = None
    slurm_runtime: str | None = None
    slurm_folder: str | None = None
    slurm_online: str | None = None
    store_was_given: bool = False
    """By a flag, so that commands look nowhere else."""


NAMES = [field.name for field in fields(Settings) if field.name not in ("home", "store_was_given")]


def home_folder() -> Path:
    if given := os.environ.get("FACEJOB_HOME"):
        return Path(given).expanduser().resolve()
    from platformdirs import user_data_path

    return user_data_path("facejob").resolve()


def login_name() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have none.
        return None


def config_file() -> Path:
    if os.environ.get("FACEJOB_HOME"):
        return home_folder() / "config.toml"
    from platformdirs import user_config_path

    return user_config_path("facejob") / "config.toml"


def project_file() -> Path | None:
    """The nearest one at or above the current folder."""
    candidates = (folder / PROJECT_FILE for folder in (Path.cwd(), *Path.cwd().parents))
    return next((path for path in candidates if path.is_file()), None)


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise FacejobError(f"{path} is not UTF-8. Save it as UTF-8.") from None
    except OSError as error:
        raise FacejobError(f"can't read {path}: {error.strerror}.") from None


def parse_toml(text: str, origin: object) -> dict[str, Any]:
    try:
        return _not_too_deep(tomllib.loads(text))
    except RecursionError:
        raise FacejobError(f"{origin} nests its lists or tables too deeply.") from None
    except tomllib.TOMLDecodeError as error:
        advice = ""
        if "\\" in text and any(word in str(error) for word in ("hex", "Unescaped", "scalar")):
            advice = " Write paths with forward slashes."
        elif any(quote in text for quote in "\u201c\u201d\u2018\u2019"):
            advice = " It has curly quotes: use straight ones."
        elif "\u00a0" in text:
            advice = " It has no-break spaces: use plain ones."
        raise FacejobError(f"{origin} is not valid TOML: {error}.{advice}") from None


def _not_too_deep(table: dict[str, Any]) -> dict[str, Any]:
    """Dotted keys nest without recursion, and would only fail in whatever reads them next."""
    level: list[Any] = [table]
    for _ in range(_DEEPEST):
        inner = (value.values() if isinstance(value, dict) else value for value in level)
        level = [item for items in inner for item in items if isinstance(item, dict | list)]
    if level:
        raise RecursionError
    return table


def read_toml(path: Path) -> dict[str, Any]:
    return parse_toml(read_text(path), path)


def load_settings(**flags: str | None) -> Settings:
    home = home_folder()
    values: dict[str, Any] = {"store": str(home / "store")}
    if config_file().is_file():
        values |= _from_file(config_file(), NAMES)
    if path := project_file():
        values |= _from_file(path, [*PROJECT_SETTINGS, "jobs"])
    values |= {name: value for name in NAMES if (value := os.environ.get(f"FACEJOB_{name.upper()}"))}
    values |= {name: value for name, value in flags.items() if value}
    return Settings(home=home, store_was_given=bool(flags.get("store")), **values)


def _from_file(path: Path, allowed: list[str]) -> dict[str, str]:
    values = {}
    for key, value in read_toml(path).items():
        if key not in allowed:
            from facejob.base.text import nearest

            advice = f"Set it in {config_file()} instead." if key in NAMES else nearest(key, allowed)
            if isinstance(value, dict) and "mean" not in advice:
                advice = f"A job is written as [jobs.{key}]."
            raise FacejobError(f"{path} can't have the key {key}. {advice}")
        if key == "jobs":
            continue
        if not isinstance(value, str):
            raise FacejobError(f"in {path}, {key} must be text in quotes.")
        is_folder = key.endswith("store") and ":" not in value
        values[key] = str(path.parent / Path(value).expanduser()) if is_folder else value
    return values
