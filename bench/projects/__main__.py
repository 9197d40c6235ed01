"""python -m bench.projects [--project NAME] [--on local|docker|rented]"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from tests.rigs import engine as engines
from tests.rigs.clouds import RunPod
from tests.rigs.hub import Hub
from tests.rigs.packages import commit, write
from tests.rigs.processes import ROOT, program
from tests.rigs.s3 import minio
from tests.rigs.user import User

TORCH_BASE = "facejob-base:torch-cpu"


class Project(NamedTuple):
    folder: str
    arguments: list[str]
    gate: str
    loading: str
    """Opens the published files, which are in `published/`."""
    start: str = "."


PROJECTS = {
    "trainer": Project(
        "examples/finetune",
        ["finetune.py"],
        "eval_accuracy>=0.9",
        "import transformers; assert transformers.pipeline('text-classification', 'published')('good')",
    ),
    "lightning": Project(
        "bench/projects/lightning_hydra",
        ["src/train.py", "-p", "lr=0.02", "--", "model.lr={lr}"],
        "val/acc>=0.9",
        "import moons; assert moons.Classifier.load_from_checkpoint('published/best.ckpt').hparams.lr == 0.02",
    ),
    "nanogpt": Project(
        "bench/projects/nanogpt",
        ["run.sh", "--metrics", "out/losses.csv"],
        "val_loss<0.1",
        "import glob, torch; assert torch.load('published/ckpt.pt')['model'] and not glob.glob('published/*.bin')",
    ),
    "workspace": Project(
        "examples/workspace",
        ["--command", "fit --lr {lr}", "-p", "lr=0.5"],
        "accuracy>=0.9",
        "import safetensors.numpy as s; assert s.load_file('published/model.safetensors')",
        "apps/trainer",
    ),
    "conda": Project(
        "bench/projects/conda",
        ["train.py"],
        "accuracy>=0.9",
        "import joblib; joblib.load('published/model.joblib').predict([[0] * 64])",
    ),
}


def torch_base(engine, folder: Path) -> str:
    """Like PyTorch's own images, it has torch already. That saves writing 5 GB of CUDA for each container."""
    if not engine.images.list(TORCH_BASE):
        create = "/micromamba create -qy -r /tmp/conda -p /opt/conda -c conda-forge python=3.12 pip pytorch-cpu"
        steps = [
            f"FROM {engines.BASE_IMAGE}",
            "COPY micromamba ca.pem /",
            f"RUN MAMBA_SSL_VERIFY=/ca.pem {create} && rm -r /tmp/conda /micromamba",
            "ENV PATH=/opt/conda/bin:$PATH",
        ]
        write(folder, {"Dockerfile": "\n".join(steps)})
        shutil.copy(program("micromamba"), folder)
        shutil.copy(os.environ.get("SSL_CERT_FILE", "/etc/ssl/certs/ca-certificates.crt"), folder / "ca.pem")
        engine.images.build(path=str(folder), tag=TORCH_BASE, network_mode="host", forcerm=True)
    return TORCH_BASE


def run(project: Project, on: str, folder: Path, home: Path, s3) -> dict:
    user = User(folder, FACEJOB_HOME=str(home), FACEJOB_STORE=s3.url(folder.name))
    shutil.copytree(ROOT / project.folder, user.project, dirs_exist_ok=True)
    commit(user.project)
    user.project /= project.start
    with ExitStack() as stack:
        flags = ["--on", on]
        if on != "local":
            engine, requirements = engines.engine_with_base(), user.project / "requirements.txt"
            user.env |= engines.ENV
            if requirements.exists() and "torch" in requirements.read_text():
                user.env["FACEJOB_BASE_IMAGE"] = torch_base(engine, folder / "base")
        if on == "rented":
            user.env |= stack.enter_context(RunPod(folder, engine)).env
            flags = ["--gpu", "a100", "--yes"]
        started = time.monotonic()
        receipt = user.json("run", *flags, "--gate", project.gate, *project.arguments)
        seconds = time.monotonic() - started
        user("report", receipt["run_id"], "--out", report := folder / "report.html")
        assert "<polyline" in report.read_text(), "the report has no curve"
        user.env |= (hub := stack.enter_context(Hub(folder))).env
        user("publish", receipt["run_id"], "me/model")
        loading = f"python -c {json.dumps(project.loading)}"
        user("run", "--on", "local", "--command", loading, "--input", "published=hf://me/model")
    return {"seconds": round(seconds), "gates": receipt["gates"], "published": sorted(hub.repos["me/model"].files)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--project", choices=PROJECTS, action="append", help="all of them by default")
    parser.add_argument("--on", choices=(hosts := ["local", "docker", "rented"]), action="append")
    parser.add_argument("--home", type=Path, help="keeps the local environments for the next time")
    args, failures = parser.parse_args(), 0
    with tempfile.TemporaryDirectory() as name, minio(Path(name, "minio")) as s3:
        for project in args.project or PROJECTS:
            for on in args.on or hosts:
                try:
                    outcome = run(
                        PROJECTS[project], on, Path(name, f"{project}-{on}"), args.home or Path(name, "home"), s3
                    )
                except (AssertionError, subprocess.TimeoutExpired) as error:
                    outcome, failures = {"failed": str(error)}, failures + 1
                print(json.dumps({"project": project, "on": on, **outcome}), flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
