# Runs one kernel on each GPU. It is run as text by the job's own Python, with the number of GPUs as its argument.
# A job may use one library for training and another only for loading data, so any one that works will do.
import os
import sys
import warnings
from importlib import import_module
from importlib.util import find_spec


def with_torch(number: int) -> float:
    torch = import_module("torch")
    if not (torch.version.cuda or getattr(torch.version, "hip", None)):
        raise RuntimeError("it was built without CUDA")
    return float((torch.ones(4, device=f"cuda:{number}") * 2).sum().item())


def with_jax(number: int) -> float:
    jax = import_module("jax")
    return float((jax.device_put(import_module("numpy").ones(4), jax.devices("gpu")[number]) * 2).sum())


def with_tensorflow(number: int) -> float:
    tensorflow = import_module("tensorflow")
    tensorflow.config.set_soft_device_placement(False)
    with tensorflow.device(f"/GPU:{number}"):
        return float(tensorflow.reduce_sum(tensorflow.ones(4) * 2))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    os.environ.update(XLA_PYTHON_CLIENT_PREALLOCATE="false", TF_FORCE_GPU_ALLOW_GROWTH="true")
    faults = []
    for name, kernel in ("torch", with_torch), ("jax", with_jax), ("tensorflow", with_tensorflow):
        if find_spec(name):
            try:
                if all(kernel(number) == 8 for number in range(int(sys.argv[1]))):
                    os._exit(0)
                raise RuntimeError("a kernel gave a wrong sum")
            except Exception as error:
                version = getattr(sys.modules.get(name), "__version__", "")
                said = (str(error).strip() or repr(error)).splitlines()[0][:300].rstrip(".")
                faults.append(f"{name} {version}: {said}.")
    print(*faults, flush=True)
    os._exit(bool(faults))
