"""Other tools, each in an environment of its own and with its telemetry off."""

import subprocess
import sys

from uv import find_uv_bin

from bench.measure import ROOT

PACKAGES = {
    "metaflow": ["metaflow", "boto3"],
    "mlflow": ["mlflow", "boto3"],
    "dstack": ["dstack"],
    "submitit": ["submitit"],
}
QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "USER": "bench"}
FLOW = """
from metaflow import FlowSpec, step
class Nothing(FlowSpec):
    @step
    def start(self): self.next(self.end)
    @step
    def end(self): pass
Nothing()
"""


def peer(name: str, program: str | None = None) -> str:
    folder = ROOT / ".tools/peers" / name
    if not (folder / "ready").exists():
        uv = [find_uv_bin(), "--quiet"]
        subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, folder], check=True)
        install = [*uv, "pip", "install", "--compile-bytecode", "--python", folder, *PACKAGES[name]]
        subprocess.run(["env", "-u", "UV_CONSTRAINT", *install], check=True)
        (folder / "ready").touch()
    return str(folder / "bin" / (program or name))
