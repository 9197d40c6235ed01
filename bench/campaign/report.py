"""The job that a trial resumes with. It writes down what it was given."""

import hashlib
import json
import os
from pathlib import Path

files = {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}
found = {path: [len(data), hashlib.sha256(data).hexdigest()] for path, data in files.items()}
Path(json.loads(os.environ["FACEJOB_PARAMS"])["report"]).write_text(json.dumps(found))
