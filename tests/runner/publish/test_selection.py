"""What goes to the Hub, and where. `a/b>b` is the run's a/b as the repository's b; other names stay behind."""

import pytest

from facejob.base.errors import FacejobError
from facejob.runner.publish.selection import Outputs

PROJECTS = {
    "trainer": """out/config.json>config.json out/model.safetensors>model.safetensors out/spiece.model>spiece.model
        out/chat_template.jinja>chat_template.jinja out/modeling_x.py>modeling_x.py out/README.md>README.md
        out/training_args.bin out/trainer_state.json out/predictions.txt out/runs/a/events.out.tfevents.1
        out/checkpoint-5/config.json out/checkpoint-5/model.safetensors out/checkpoint-5/optimizer.pt
        metrics.json>metrics.json wandb/run/files/config.json""",
    "trainer that saved only checkpoints": """o/checkpoint-10/config.json>config.json o/checkpoint-9/config.json
        o/checkpoint-10/model.safetensors>model.safetensors o/checkpoint-9/model.safetensors
        o/checkpoint-10/scheduler.pt o/checkpoint-10/rng_state.pth o/tokenizer.json>tokenizer.json""",
    "shards": """f/config.json>config.json f/model.safetensors.index.json>model.safetensors.index.json
        f/model-00001-of-00002.safetensors>model-00001-of-00002.safetensors
        f/model-00002-of-00002.safetensors>model-00002-of-00002.safetensors""",
    "loose shards": "q-00001-of-00002.gguf>q-00001-of-00002.gguf q-00002-of-00002.gguf>q-00002-of-00002.gguf last.pt",
    "keras": "ckpt/01-4.77.keras checkpoints/weights.02-4.56.h5 model.keras>model.keras",
    "pipeline": """p/model_index.json>model_index.json p/unet/config.json>unet/config.json
        p/unet/diffusion_pytorch_model.safetensors>unet/diffusion_pytorch_model.safetensors
        p/scheduler/scheduler_config.json>scheduler/scheduler_config.json p/tokenizer/merges.txt>tokenizer/merges.txt
        p/checkpoint-5/scheduler.bin p/checkpoint-5/unet/config.json p/samples/1.png
        p/checkpoint-5/unet/diffusion_pytorch_model.safetensors""",
    "adapter beside its downloaded base": """lora/adapter_config.json>adapter_config.json
        lora/adapter_model.safetensors>adapter_model.safetensors c/models--a--b/snapshots/1/config.json
        c/models--a--b/snapshots/1/model.safetensors""",
    "lightning": "l/version_0/checkpoints/best.ckpt>best.ckpt l/version_0/checkpoints/last.ckpt",
    "lightning with hydra": "logs/train/checkpoints/epoch_009.ckpt>epoch_009.ckpt logs/train/checkpoints/last.ckpt",
    "lightning's default": "l/checkpoints/epoch=2-val_loss=0.12.ckpt>epoch=2-val_loss=0.12.ckpt",
    "ultralytics": "runs/detect/train/weights/best.pt>best.pt runs/detect/train/weights/last.pt yolo11n.pt",
    "nanogpt": "data/poems/train.bin data/poems/val.bin data/poems/meta.pkl out/ckpt.pt>ckpt.pt",
    "tensors beside weights": "train.pt embeddings.pt cache/x.pt x.npz net.pth>net.pth net.onnx>net.onnx",
    "weights below their config": "config.json>config.json w/model.pt>model.pt w/model_epoch3.pt w/optimizer.pt",
    "saved model": "m/saved_model.pb>saved_model.pb m/variables/variables.index>variables/variables.index",
}


@pytest.mark.parametrize("project", PROJECTS)
def test_the_model_alone_goes_to_the_root(project):
    files = dict(word.partition(">")[::2] for word in PROJECTS[project].split())
    assert Outputs(files).place() == {path: name for name, path in files.items() if path}


@pytest.mark.parametrize(
    "names",
    ["a.pt b.pt", "best.pt final.pt", "epoch_1.pt epoch_2.pt", "f0/best.ckpt f1/best.ckpt", "train.bin poems.bin"],
)
def test_candidates_are_listed_and_one_can_be_named(names):
    outputs, last = Outputs([*names.split(), "metrics.json"]), names.split()[-1]
    with pytest.raises(FacejobError, match=f"Candidates: {', '.join(sorted(names.split()))}. .* --model"):
        outputs.place()
    for said in "named", "required", "also", "declared":
        assert {*outputs.place(**{said: [last]}).values()} - {"metrics.json"} == {last}


def test_declared_files_keep_their_paths_unless_they_are_a_model_folder():
    outputs = Outputs(["a/config.json", "a/model.safetensors", "b/net.pt", "plot.png", "preds.csv"])
    assert list(outputs.place(declared=["b", "*.png"])) == ["b/net.pt", "plot.png"]
    assert list(outputs.place(declared=["a", "*.png"])) == ["config.json", "model.safetensors", "plot.png"]
    assert list(outputs.place(required=["b", "preds.csv"])) == ["net.pt"]
