"""A tiny GPT-2 on the Hugging Face Trainer."""

import argparse
import time

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments, set_seed

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int)
parser.add_argument("--pause", type=float, help="stands in for a step's time on a GPU")
parser.add_argument("--resume_from_checkpoint", type=lambda text: text == "true")
args = parser.parse_args()


class Progress(TrainerCallback):
    def on_train_begin(self, _, state, control, **kwargs):
        print("starting from step", state.global_step)

    def on_step_end(self, _, state, control, **kwargs):
        time.sleep(args.pause)
        print("finished step", state.global_step)


set_seed(0)
shape = {"vocab_size": 2500, "n_positions": 8, "n_embd": 64, "n_layer": 2, "n_head": 2}
model = GPT2LMHeadModel(GPT2Config(**shape, bos_token_id=0, eos_token_id=0))
texts = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(2500, (64, 8))]
settings = TrainingArguments(
    "checkpoints",
    max_steps=args.steps,
    per_device_train_batch_size=4,
    save_steps=10,
    save_total_limit=2,
    use_cpu=True,
    disable_tqdm=True,
)
trainer = Trainer(model, settings, train_dataset=texts, callbacks=[Progress()])
trainer.train(resume_from_checkpoint=args.resume_from_checkpoint)
trainer.save_model("final")
