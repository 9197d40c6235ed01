import hydra
import torch
from torch.utils.data import DataLoader, TensorDataset


@hydra.main("../configs", "train", version_base="1.3")
def main(config):
    torch.manual_seed(0)
    points = [torch.randn(count, 2) for count in (512, 256)]
    loaders = [DataLoader(TensorDataset(x, (x[:, 1] > x[:, 0].sin()).long()), 32) for x in points]
    hydra.utils.instantiate(config.trainer).fit(hydra.utils.instantiate(config.model), *loaders)


if __name__ == "__main__":
    main()
