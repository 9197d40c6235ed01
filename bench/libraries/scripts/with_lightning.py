"""A small regression on Lightning."""

import argparse
import os
import time

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from safetensors.torch import save_file
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int)
parser.add_argument("--pause", type=float, help="stands in for a step's time on a GPU")
parser.add_argument("--ckpt_path")
args = parser.parse_args()


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(256, 600), nn.ReLU(), nn.Linear(600, 1))

    def training_step(self, batch, _):
        loss = nn.functional.mse_loss(self.layers(batch[0]), batch[1])
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())

    def on_train_start(self):
        print("starting from step", self.global_step)

    def on_train_batch_end(self, *_):
        time.sleep(args.pause)
        print("finished step", self.global_step)


lightning.seed_everything(0)
model, batches = Regression(), DataLoader(TensorDataset(torch.randn(80, 256), torch.randn(80, 1)), batch_size=8)
trainer = lightning.Trainer(
    max_epochs=args.steps // len(batches),
    callbacks=[ModelCheckpoint("checkpoints", save_last=True)],
    accelerator="cpu",
    log_every_n_steps=5,
    enable_progress_bar=False,
)
trainer.fit(model, batches, ckpt_path=args.ckpt_path)
os.makedirs("final", exist_ok=True)
save_file(model.state_dict(), "final/model.safetensors")
