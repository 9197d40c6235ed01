"""What a file's name says about its part in a model."""

import re
from collections.abc import Collection
from posixpath import dirname, join

_WEIGHTS = re.compile(
    r"\.(safetensors|pt|pth|ckpt|onnx|gguf|h5|hdf5|keras|msgpack|tflite|nemo|pdparams|joblib|ubj|cbm|pth?\.tar)$"
)
_WEIGHTS_OR_DATA = re.compile(r"\.(bin|npz|pkl|pickle|model|zip|pb)$")
_SAYS_MODEL = re.compile(r"model|weight|best|final|ckpt|checkpoint|param|adapter|lora|policy", re.IGNORECASE)
_LIBRARY_WEIGHTS = re.compile(
    r"(model|(diffusion_)?pytorch_model|adapter_model|tf_model|(diffusion_)?flax_model)"
    r"(\.\w+)?(-\d+-of-\d+)?\.(safetensors|bin|h5|msgpack|onnx)"
)
_TRAINING_STATE = re.compile(r"optim(?!ized)|schedul|rng|random_state|scaler\.pt|sampler|train(er|ing)_(args|state)")
_DATA_WORDS = "data|datasets?|cache|features|feats|embeddings|labels|preds|predictions|logits|samples|tokens"
_DATA_FOLDER = re.compile(rf"(^|/)({_DATA_WORDS}|processed|raw|wandb)/", re.IGNORECASE)
_DATA_NAME = re.compile(rf"(?<![a-z])({_DATA_WORDS}|train|val|valid|validation|test|dev)(?![a-z])", re.IGNORECASE)
_RECORDS = re.compile(
    r"\.(jpe?g|png|gif|webp|bmp|tiff?|heic|mp4|wav|mp3|flac|log|out|csv|tsv|jsonl|parquet|arrow|npy)$|tfevents",
    re.IGNORECASE,
)
_COMPANION = re.compile(
    r".*config.*\.json|.*\.(index\.json|jinja|spm|tiktoken|onnx[._]data)|(model_index|modules|normalizer)\.json"
    r"|.*(tokenizer|vocab|spiece|sentencepiece|spm).*\.(json|txt|model)|merges\.txt|bpe\.codes|chat_template\.json"
    r"|(special_tokens_map|added_tokens)\.json|(id2label|label2id|label_map|class_names|classes)\.(json|txt)|LICENSE.*"
)


def base_of(name: str) -> str:
    return name.rpartition("/")[2]


def may_be_weights(name: str) -> bool:
    base = base_of(name)
    has_suffix = _WEIGHTS.search(base) or _WEIGHTS_OR_DATA.search(base)
    return bool(has_suffix) and not is_companion(name) and not is_training_state(name)


def is_weights(name: str) -> bool:
    """Tensors are saved as .pt and .bin too, so the rest of the name must not speak against it."""
    base = base_of(name)
    if not may_be_weights(name):
        return False
    if _SAYS_MODEL.search(base):
        return not re.search(_DATA_WORDS, base, re.IGNORECASE)
    return bool(_WEIGHTS.search(base)) and not is_data(name)


def is_library_weights(name: str) -> bool:
    """Named as `from_pretrained` expects."""
    return _LIBRARY_WEIGHTS.fullmatch(base_of(name)) is not None


def is_companion(name: str) -> bool:
    """What loaders look for beside the weights."""
    return _COMPANION.fullmatch(base_of(name)) is not None


def is_training_state(name: str) -> bool:
    return not is_companion(name) and _TRAINING_STATE.search(base_of(name).lower()) is not None


def is_record(name: str) -> bool:
    """A picture, a log or a table."""
    return _RECORDS.search(name) is not None


def is_data(name: str) -> bool:
    return bool(is_record(name) or _DATA_FOLDER.search(name) or _DATA_NAME.search(base_of(name)))


def rivals_of(paths: Collection[str]) -> list[str]:
    """What a loader would take instead of these weights, were it left from an earlier model in the repository."""
    configured = {dirname(path) for path in paths if base_of(path) in ("config.json", "adapter_config.json")}
    folders = {dirname(path) for path in paths if is_library_weights(path)} & configured
    names = [
        f"{stem}.{suffix}{index}"
        for stem in ("model", "pytorch_model", "diffusion_pytorch_model", "adapter_model")
        for suffix in ("safetensors", "bin")
        for index in ("", ".index.json")
    ]
    return sorted({join(folder, name) for folder in folders for name in (*names, "adapter_config.json")} - {*paths})
