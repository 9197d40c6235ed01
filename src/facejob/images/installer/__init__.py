"""Installs a job's environment by giving the project's own files to its own tool.

It runs wherever the job will, on any Python from 3.8, so it uses only the standard library and its own modules.
"""

RECORD = "facejob.json"
"""In the environment's folder, written last."""
BUILT_FILES = "facejob-built"
"""In the environment's folder: what building the project's own packages added to its code."""
CODE_VARIABLE = "FACEJOB_CODE"
"""The path of the code's tar, while installing."""
PROJECT_VARIABLE = "FACEJOB_PROJECT"
"""Where the code is while the job runs. The project's own packages are imported from there."""
FROM_SOURCE = "Built from source:"
FAILED = "Installing failed:"


def decode(data: bytes) -> str:
    """As pip does, by its byte order mark. Outside ASCII a requirements file has little but comments."""
    return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")
