import runpy
import sys

import numpy as np
import torch
from torch import nn

CONTEXT = 4
torch.manual_seed(0)
model = nn.Sequential(nn.Embedding(128, 16), nn.Flatten(), nn.Linear(16 * CONTEXT, 128))
optimizer = torch.optim.AdamW(model.parameters(), 0.02)


def loss_on(split):
    tokens = torch.from_numpy(np.memmap(f"data/rhymes/{split}.bin", np.uint16, "r").astype(np.int64))
    windows = tokens[torch.randint(len(tokens) - CONTEXT, (64, 1)) + torch.arange(CONTEXT + 1)]
    return nn.functional.cross_entropy(model(windows[:, :-1]), windows[:, -1])


with open("out/losses.csv", "w") as log:
    print("iter,train_loss,val_loss", file=log)
    for number in range(1, runpy.run_path(sys.argv[1])["iterations"] + 1):
        optimizer.zero_grad()
        (loss := loss_on("train")).backward()
        optimizer.step()
        if number % 10 == 0:
            print(f"{number},{loss.item()},{loss_on('val').item()}", file=log, flush=True)
            torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "out/ckpt.pt")
