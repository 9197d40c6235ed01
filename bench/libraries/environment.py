"""A Python with the training libraries. It borrows torch, which is 5 GB, from the one that runs this."""

import fcntl
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from tests.rigs.processes import ROOT

# With what they need beyond the development environment: uv can't see borrowed packages, so it must not resolve.
PACKAGES = [
    *("accelerate", "kernels", "tokenizers", "tomlkit", "transformers"),
    *("lightning", "lightning-utilities", "pytorch-lightning", "torchmetrics"),
]


def libraries_python():
    folder, constraints = ROOT / ".venv/libraries", ROOT / "constraints.txt"
    python, stamp = folder / "bin/python", folder / "stamp"
    borrowed = "".join(f"{path}\n" for path in sys.path if path.endswith("site-packages"))
    wanted = f"{PACKAGES}\n{borrowed}{constraints.read_text()}"
    folder.parent.mkdir(exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists() or stamp.read_text() != wanted:
            venv.create(folder, clear=True, symlinks=True)
            install = [Path(sys.executable).with_name("uv"), "pip", "install", "--quiet", "--compile-bytecode"]
            subprocess.run([*install, "--no-deps", "--python", python, "-c", constraints, *PACKAGES], check=True)
            Path(sysconfig.get_path("purelib", "venv", {"base": folder}), "borrowed.pth").write_text(borrowed)
            stamp.write_text(wanted)
    return python
