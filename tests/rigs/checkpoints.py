"""Checkpoint files in the real formats, made without their libraries."""

import io
import json
import zipfile


def safetensors(tensors, note=""):
    header, at = {"__metadata__": {"note": note}}, 0
    for number, tensor in enumerate(tensors):
        header[f"layer.{number}"] = {"dtype": "U8", "shape": [len(tensor)], "data_offsets": [at, at + len(tensor)]}
        at += len(tensor)
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + b"".join(tensors)


def torch_zip(tensors, note="", name="archive"):
    """As in `torch.save`, the file's name comes before every tensor."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(f"{name}/data.pkl"), note)
        for number, tensor in enumerate(tensors):
            archive.writestr(zipfile.ZipInfo(f"{name}/data/{number}"), tensor)
    return file.getvalue()
