"""The questions of `facejob setup`."""

import json
import os
import sys
from functools import partial

import typer

from facejob.base.errors import FacejobError
from facejob.base.secrets import find_secret, save_secret
from facejob.base.settings import config_file, load_settings, read_text
from facejob.base.text import one_line
from facejob.providers.registry import KEYS, key_of
from facejob.runner.client import Client
from facejob.runner.doctor import Check, attempt, check_provider, check_store
from facejob.store.backends.s3_credentials import HOST_HF_TOKEN
from facejob.store.registry import is_folder, normalize_url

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
    while (name := typer.prompt(f"Rent GPUs from ({', '.join(KEYS)} or none)", "none").strip().lower()) != "none":
        if name not in KEYS:
            continue
        if not key_of(name):
            _ask_for_secret(KEYS[name], f"Your {name} API key")
        if _works(attempt(name, lambda: check_provider(Client(load_settings()), name))):
            break
        os.environ.pop(KEYS[name], None)
        _ask_for_secret(KEYS[name], "Another key")
    if name != "none" and store.startswith("hf://") and not find_secret(HOST_HF_TOKEN):
        _ask_for_secret(HOST_HF_TOKEN, "A fine-grained token for rented hosts, which may write only that bucket")
    if name != "none" and is_folder(store):
        print("A rented host can't reach a folder: run `facejob setup` again once you have a bucket.")
    print(
        f"\nNext: facejob doctor, then facejob run face_or_not {'--preset sample' if name == 'none' else '--gpu cheap'}"
    )


def _choose_store() -> str:
    while True:
        typed = typer.prompt("Store", load_settings().store)
        if typed.startswith("hf://") and not key_of("hf"):
            _ask_for_secret("HF_TOKEN", "A Hugging Face token that can write")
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
    lines = read_text(path).splitlines() if path.exists() else []
    kept = [line for line in lines if line.partition("=")[0].strip() != name]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join([*kept, f"{name} = {json.dumps(value, ensure_ascii=False)}", ""]), encoding="utf-8")
