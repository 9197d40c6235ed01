"""Reads a request from stdin, and writes the answer or an error to stdout, all as JSON."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path

from facejob.jobs.definition import JobError
from facejob.jobs.inference.model import open_model
from facejob.jobs.inference.predicting import predict

if __name__ == "__main__":
    asked = json.load(sys.stdin)
    try:
        with redirect_stdout(sys.stderr):
            gallery, embeddings = (asked[name] and Path(asked[name]) for name in ("gallery", "embeddings"))
            answer = predict(open_model(Path(asked["weights"])), list(map(Path, asked["photos"])), gallery, embeddings)
    except (JobError, OSError) as error:
        answer = {"error": str(error)}
    json.dump(answer, sys.stdout)
