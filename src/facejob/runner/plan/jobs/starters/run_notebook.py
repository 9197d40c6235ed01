"""Runs a notebook from top to bottom in this Python, and saves it with its outputs as NAME.executed.ipynb."""

import json
import os
import re
import signal
import sys
from pathlib import Path
from typing import Any

import nbformat
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, DeadKernelError

# IPython goes on after `!python train.py` has crashed.
RAISE_FOR_COMMANDS = r"""
def _facejob_system(command, system=get_ipython().system, shell=get_ipython()):
    system(command)
    if shell.user_ns.get("_exit_code") and __import__("re").search(r"python|torchrun|accelerate|\.sh\b", command):
        raise RuntimeError(f"{command} exited {shell.user_ns['_exit_code']}")
get_ipython().system = _facejob_system
"""


class Client(NotebookClient):  # type: ignore[misc]
    def output(self, outs: Any, msg: dict[str, Any], display_id: Any, cell_index: int) -> Any:
        content = msg["content"]
        text = content.get("data", {}).get("text/plain")
        print(content.get("text", f"{text}\n" if text else ""), end="", flush=True)
        return super().output(outs, msg, display_id, cell_index)


def main(path: Path) -> None:
    notebook = nbformat.reads(path.read_text(encoding="utf-8-sig"), as_version=4)
    params = json.loads(os.environ["FACEJOB_PARAMS"])
    tagged = [n for n, cell in enumerate(notebook.cells) if "parameters" in cell.metadata.get("tags", ())]
    if tagged and params:
        cell = nbformat.v4.new_code_cell("\n".join(f"{k} = {v!r}" for k, v in params.items() if k.isidentifier()))
        if notebook.nbformat_minor < 5:
            del cell["id"]
        notebook.cells.insert(tagged[-1] + 1, cell)

    def save(**_: object) -> None:
        partial = path.with_name(f".partial-{path.name}")
        partial.write_text(nbformat.writes(notebook), encoding="utf-8")
        partial.replace(path.with_suffix(".executed.ipynb"))

    # With no folders to search, the kernel is this Python's, whichever one the notebook names.
    kernels = AsyncKernelManager(kernel_name="python3", kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    client = Client(notebook, km=kernels, timeout=None, startup_timeout=600, on_cell_executed=save)
    client.extra_arguments = [f"--IPKernelApp.code_to_run={RAISE_FOR_COMMANDS}", "--IPKernelApp.log_level=ERROR"]
    # The kernel gets SIGTERM too, and may need time to save.
    client.on_notebook_start = lambda **_: signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        client.execute(cwd=str(path.parent), cleanup_kc=True)
    except (CellExecutionError, DeadKernelError) as error:
        sys.exit(re.sub(r"\x1b\[[\d;]*m", "", str(error)).strip())
    finally:
        save()


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
