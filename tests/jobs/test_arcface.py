import math

import pytest
import torch

from facejob.jobs.common.networks.arcface import ArcFace


def head_on_the_axes():
    head = ArcFace(2, 2)
    head.weight.data = torch.tensor([[3.0, 0.0], [0.0, 0.5]])
    return head


@pytest.mark.parametrize(
    ("angle", "true_class"),
    [(0.3, math.cos(0.8)), (2.6, math.cos(3.1)), (2.7, math.cos(2.7) - 0.5 * math.sin(0.5))],
)
def test_only_the_true_class_gets_the_margin(angle, true_class):
    embedding = 7 * torch.tensor([[math.cos(angle), math.sin(angle)]])
    head, labels = head_on_the_axes(), torch.tensor([0])
    expected = [64 * true_class, 64 * math.sin(angle)]
    assert head.logits(embedding, labels)[0].tolist() == pytest.approx(expected, abs=1e-3)
    loss = math.log(sum(map(math.exp, expected))) - expected[0]
    assert head(embedding, labels).item() == pytest.approx(loss, abs=1e-3)


@pytest.mark.parametrize("sign", [1.0, -1.0])
def test_gradient_is_finite_on_and_opposite_a_class_row(sign):
    embedding = torch.tensor([[sign, 0.0]], requires_grad=True)
    head_on_the_axes()(embedding, torch.tensor([0])).backward()
    assert embedding.grad.isfinite().all()


def test_autocast_leaves_the_loss_in_full_precision():
    head, embedding, labels = head_on_the_axes(), torch.tensor([[0.3, 0.7]]), torch.tensor([0])
    with torch.autocast("cpu", torch.bfloat16):
        under_autocast = head(embedding, labels)
    assert under_autocast == head(embedding, labels)
