"""The questions of `facejob setup`."""

import os
import sys
from functools import partial

import tomlkit
import typer

from facejob.base.errors import FacejobError
from facejob.base.secrets import find_secret, save_secret
from facejob.base.settings import config_file, load_settings, read_text
from facejob.base.text import one_line
from facejob.providers.registry import key_of, key_variable, renting_providers
from facejob.runner.client import Client
from facejob.runner.doctor import Check, attempt, check_provider, check_store
from facejob.store.registry import STORES, normalize_url, scheme_of, store_kind

_STORES = """Where should runs be stored? A rented GPU needs a bucket.
  s3://BUCKET/PREFIX                        AWS, with your AWS_* variables or profile
  s3://BUCKET/PREFIX?endpoint=https://HOST  R2, B2, MinIO and the like
  hf://buckets/OWNER/NAME                   a private Hugging Face bucket, made for you
  a folder                                  for this machine and SSH hosts"""


def walk_through() -> None:
    print(_STORES)
    store = _choose_store()
    _save_setting("store", store)
    print(f"Saved in {config_file()}.\n")
    renting, kind = renting_providers(), store_kind(store)
    while (name := typer.prompt(f"Rent GPUs from ({', '.join(renting)} or none)", "none").strip().lower()) != "none":
        if name not in renting:
            continue
        if not key_of(name):
            _ask_for_secret(key_variable(name), f"Your {name} API key")
        if _works(attempt(name, lambda: check_provider(Client(load_settings()), name))):
            break
        os.environ.pop(key_variable(name), None)
        _ask_for_secret(key_variable(name), "Another key")
    if name != "none" and kind.host_token_variable and not find_secret(kind.host_token_variable):
        _ask_for_secret(
            kind.host_token_variable, "A fine-grained token for rented hosts, which may write only that bucket"
        )
    if name != "none" and kind.on_this_machine:
        print("A rented host can't reach a folder: run `facejob setup` again once you have a bucket.")
    print(
        f"\nNext: facejob doctor, then facejob run face_or_not {'--preset sample' if name == 'none' else '--gpu cheap'}"
    )


def _choose_store() -> str:
    while True:
        typed = typer.prompt("Store", load_settings().store)
        kind = STORES.find(scheme_of(typed))
        if kind and kind.token_variable and not kind.own_token():
            _ask_for_secret(kind.token_variable, "A token that can write there")
        if _works(attempt("store", partial(_check_store, typed))):
            return normalize_url(typed)


def _check_store(typed: str) -> str:
    client = Client(load_settings(store=typed))
    return check_store(client, client.store_url)


def _works(check: Check) -> bool:
    print(f"  {check.outcome}: {one_line(check.detail)}")
    return check.outcome == "ok"


def _ask_for_secret(name: str, question: str) -> None:
    value = os.environ[name] = typer.prompt(question, hide_input=sys.stdin.isatty()).strip()
    try:
        save_secret(name, value)
        print(f"  Saved in the keyring as {name}.")
    except FacejobError as error:
        print(f"  Not saved: {error}")


def _save_setting(name: str, value: str) -> None:
    """The user's other lines stay as they are."""
    path = config_file()
    config = tomlkit.parse(read_text(path) if path.exists() else "")
    config[name] = value
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(config.as_string(), encoding="utf-8")
