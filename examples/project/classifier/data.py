import torch


def circle(count: int, seed: int) -> tuple[torch.Tensor, torch.Tensor]:
    points = torch.rand(count, 2, generator=torch.Generator().manual_seed(seed)) * 2 - 1
    return points, (points.norm(dim=1) < 0.8).long()
