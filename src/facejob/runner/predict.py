"""Use a built-in job's model on photos. PyTorch runs in a process of its own, as a job's does."""

import json
import os
import re
import subprocess
import tarfile
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from facejob.base.errors import FacejobError
from facejob.base.text import nearest
from facejob.images.bundle import bundle_code
from facejob.images.environments import python_for
from facejob.images.recipe import Variables
from facejob.jobs.common.vision.listing import list_images
from facejob.jobs.inference.choosing import JOBS_USED, REQUIREMENTS, choose_weights, weights_in
from facejob.records.spec import Environment
from facejob.runner.client import Client
from facejob.runner.plan.jobs.builtin import reporting_job_errors, source_of
from facejob.runner.runs import artifacts
from facejob.runner.runs.lookup import find_run

_NAME_ONE = "Name one with --weights PATH."
_FEATURE_SUFFIXES = (".npy", ".npz", ".csv")


def predict(
    client: Client,
    model: str,
    photos: Sequence[Path],
    *,
    weights: str | None = None,
    gallery: Path | None = None,
    embeddings: Path | None = None,
) -> list[dict[str, Any]]:
    """`model` is a run, a Hub repository, or a file or folder here."""
    if missing := [path for path in (*photos, gallery) if path and not path.exists()]:
        raise FacejobError(f"there is no {missing[0]}.")
    if embeddings and embeddings.suffix.lower() not in _FEATURE_SUFFIXES:
        raise FacejobError(f"--embeddings {embeddings} must end in one of {', '.join(_FEATURE_SUFFIXES)}.")
    with reporting_job_errors():
        files = [file for path in photos for file in (list_images(path) if path.is_dir() else [path])]
        if not files:
            raise FacejobError(f"there are no photos in {photos[0]}.")
        request = {
            "weights": _fetch(client, model, weights),
            "photos": files,
            "gallery": gallery,
            "embeddings": embeddings,
        }
    answer = _ask(client, json.dumps(request, default=str))
    if "error" in answer:
        raise FacejobError(answer["error"])
    for note in answer["notes"]:
        client.reporter.note(note)
    return list(answer["predictions"])


def _fetch(client: Client, model: str, weights: str | None) -> Path:
    def chosen(names: list[str]) -> list[str]:
        if weights and weights not in names:
            raise FacejobError(f"{model} has no file {weights}. {nearest(weights, names)}")
        name = weights or choose_weights(names, model, _NAME_ONE)
        return [name, *{f"{name}.data"}.intersection(names)]  # A large ONNX model is two files.

    if Path(model).is_file() or (Path(model).is_dir() and model != "last"):
        return Path(model, weights) if weights else weights_in(Path(model), _NAME_ONE)
    if re.fullmatch(r"(hf://)?[\w.-]+/[\w.-]+", model):
        from facejob.store.backends.hub_client import hub_api, own_token, translating
        from facejob.store.protocol import NotFound

        api, repo = hub_api(own_token()), model.removeprefix("hf://")
        try:
            with translating(repo):
                files = chosen(api.list_repo_files(repo))
                paths = [api.hf_hub_download(repo, name, local_dir=client.cache / "models" / repo) for name in files]
        except NotFound:
            raise FacejobError(f"{model} is no file here, and no model on the Hub that you may read.") from None
        return Path(str(paths[0]))
    run = find_run(client, model)
    files = chosen([stored.entry.path for stored in artifacts.current(artifacts.stored_versions(run))])
    artifacts.fetch(run, client.cache / "models" / run.id, files)
    return client.cache / "models" / run.id / files[0]


def _ask(client: Client, request: str) -> dict[str, Any]:
    bundle, environment = bundle_code(source_of(JOBS_USED), client.cache), Environment(requirements=REQUIREMENTS)
    python = python_for(environment, bundle, Variables(), client.cache, client.reporter.step)
    with tempfile.TemporaryDirectory() as code, tarfile.open(bundle.path) as archive:
        archive.extractall(code, filter="data")  # That Python may not have facejob.
        env = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, [code, os.environ.get("PYTHONPATH")]))}
        command = [python, "-P", "-m", "facejob.jobs.inference"]
        done = subprocess.run(command, input=request, env=env, capture_output=True, text=True, errors="replace")
    if done.returncode:
        said = done.stderr.strip().rpartition("\n")[2] or f"it ended with code {done.returncode}"
        raise FacejobError(f"the model could not be run: {said}")
    return dict(json.loads(done.stdout))
