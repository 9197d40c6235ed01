import argparse

import numpy as np
from nets import Logistic
from safetensors.numpy import save_file
from tensorboardX import SummaryWriter


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float, default=0.1)
    lr = parser.parse_args().lr
    rows = np.random.default_rng(0).normal(size=(600, 8))
    labels, model = rows @ np.arange(8) > 0, Logistic(8)
    with SummaryWriter("runs") as writer:
        for step in range(50):
            model.step(rows[:400], labels[:400], lr)
            writer.add_scalar("accuracy", np.mean((model(rows[400:]) > 0.5) == labels[400:]), step)
    save_file({"weights": model.weights}, "model.safetensors")
