"""The package indexes in the user's own settings for pip and uv, as variables that both read."""

import configparser
import os
import sys
from contextlib import suppress
from pathlib import Path

from facejob.base.settings import read_toml

_UV_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS")


def index_variables(tool: str, *, elsewhere: bool) -> dict[str, str]:
    """Without them, a public package would take the place of a private one. They may hold passwords."""
    config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    variables = _of_uv(config / "uv" / "uv.toml") if elsewhere else {}
    variables |= {name: os.environ[name] for name in _UV_VARIABLES if os.environ.get(name)}
    if tool.startswith("uv"):
        return variables
    pip = _of_pip(config)
    if url := pip.get("index-url"):
        variables["PIP_INDEX_URL"] = url
        if not variables.keys() & {"UV_DEFAULT_INDEX", "UV_INDEX_URL"}:
            variables["UV_DEFAULT_INDEX"] = url
    if urls := pip.get("extra-index-url", "").split():
        variables["PIP_EXTRA_INDEX_URL"] = " ".join(urls)
        variables["UV_INDEX"] = " ".join([*variables.get("UV_INDEX", "").split(), *urls])
    links = pip.get("find-links", "").split()
    if links := [link for link in links if link.startswith("http") or (not elsewhere and os.path.isdir(link))]:
        variables.setdefault("UV_FIND_LINKS", ",".join(links))
    return variables


def _of_pip(config: Path) -> dict[str, str]:
    named = os.environ.get("PIP_CONFIG_FILE", "")
    files: list[str | Path] = ["/etc/pip.conf", Path.home() / ".pip" / "pip.conf", config / "pip" / "pip.conf"]
    files += [Path(os.environ.get("VIRTUAL_ENV") or sys.prefix, "pip.conf"), named]
    parser = configparser.RawConfigParser()
    with suppress(configparser.Error, UnicodeError):
        parser.read([] if named == os.devnull else files, "utf-8-sig")
    sections = (parser.items(name) for name in ("global", "install") if parser.has_section(name))
    settings = [item for section in sections for item in section]
    settings += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_") and value]
    return {name.lower().replace("_", "-"): value for name, value in settings}


def _of_uv(path: Path) -> dict[str, str]:
    settings = read_toml(path) if path.is_file() else {}
    indexes = [index for index in settings.get("index", []) if not index.get("explicit")]
    urls = [(index.get("default"), f"{index.get('name', '')}={index['url']}".lstrip("=")) for index in indexes]
    variables = {
        "UV_DEFAULT_INDEX": next((url for is_default, url in urls if is_default), settings.get("index-url")),
        "UV_INDEX": " ".join([url for is_default, url in urls if not is_default] + settings.get("extra-index-url", [])),
    }
    return {name: value for name, value in variables.items() if value}
