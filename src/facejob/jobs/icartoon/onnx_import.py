"""Reading an ONNX export of iResNet, such as buffalo_l's, into the folded network."""

from pathlib import Path

import torch
from torch import Tensor, nn

from facejob.jobs.common.networks.iresnet import IResNet
from facejob.jobs.definition import JobError

_NORM_KEYS = ("weight", "bias", "running_mean", "running_var")


def read_onnx(path: Path, network: IResNet) -> dict[str, Tensor]:
    """Layers are matched by kind and order, since an export numbers most of its tensors."""
    import onnx

    try:
        graph = onnx.load(path, format="protobuf", load_external_data=False).graph
        tensors = {item.name: torch.tensor(onnx.numpy_helper.to_array(item)) for item in graph.initializer}
    except Exception:  # protobuf has errors of its own.
        raise JobError(f"{path.name} is not a whole ONNX file. Fetch w600k_r50.onnx again.") from None
    found: dict[str, list[dict[str, Tensor]]] = {}
    for node in graph.node:
        values = [tensors[name] for name in node.input if name in tensors]
        settings = {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}
        if node.op_type == "Identity" and values:
            tensors[node.output[0]] = values[0]
        elif node.op_type == "Conv" and values:
            found.setdefault(f"Conv{values[0].shape[-1]}", []).append(dict(zip(_NORM_KEYS, values, strict=False)))
        elif node.op_type == "PRelu" and values:
            found.setdefault("PRelu", []).append({"weight": values[0].flatten()})
        elif node.op_type == "Gemm" and len(values) == 2:
            weight = values[0] if settings.get("transB") else values[0].T
            found.setdefault("Gemm", []).append({"weight": weight, "bias": values[1]})
        elif node.op_type == "BatchNormalization" and len(values) == 4:
            norm = dict(zip(_NORM_KEYS, values, strict=True), num_batches_tracked=torch.tensor(0))
            norm["running_var"] = norm["running_var"] + (settings.get("epsilon", 1e-5) - 1e-5)
            found.setdefault("BatchNormalization", []).append(norm)

    wanted: dict[str, list[str]] = {}
    kinds = {nn.PReLU: "PRelu", nn.Linear: "Gemm"} | dict.fromkeys(
        (nn.BatchNorm1d, nn.BatchNorm2d), "BatchNormalization"
    )
    for name, module in network.named_modules():
        if kind := f"Conv{module.kernel_size[0]}" if isinstance(module, nn.Conv2d) else kinds.get(type(module)):
            wanted.setdefault(kind, []).append(name)
    for kind in wanted | found:
        if (count := len(found.get(kind, ()))) != (expected := len(wanted.get(kind, ()))):
            raise JobError(
                f"{path.name} has {count} {kind} layers where buffalo_l has {expected}. Give w600k_r50.onnx."
            )
    return {
        f"{name}.{key}": value
        for kind, names in wanted.items()
        for name, layer in zip(names, found[kind], strict=True)
        for key, value in layer.items()
    }
