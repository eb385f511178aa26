import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import normalize

from fewdiv.baselines.psco import MomentumEncoder, PscoNetwork, psco_loss, sinkhorn


@given(st.integers(1, 20), st.integers(1, 60), st.integers(1, 8))
def test_sinkhorn_rows_sum_to_one(rows, columns, length):
    plan = sinkhorn(normalize(torch.randn(rows, length)) @ normalize(torch.randn(columns, length)).T)
    torch.testing.assert_close(plan.sum(1), torch.ones(rows))


def test_sinkhorn_shares_out_a_column_that_all_rows_prefer():
    assert sinkhorn(torch.tensor([[0.9, 0.1], [0.9, 0.5]])).argmax(1).tolist() == [0, 1]


def test_the_loss_of_equal_vectors():
    unit = normalize(torch.randn(1, 8))
    loss = psco_loss(unit.repeat(12, 1), unit.repeat(12, 1), unit.repeat(16_384, 1))
    assert loss.item() == pytest.approx(math.log(12 * 5) + math.log(16_385), rel=1e-5)


def test_the_loss_of_orthogonal_classes_with_five_shots_each():
    units = torch.eye(3)
    task, moco = math.log(5 * math.e + 10) - 1, math.log(6 * math.exp(5) + 10) - 5
    assert psco_loss(units, units, units.repeat(5, 1)).item() == pytest.approx(task + moco, rel=1e-5)


def test_the_momentum_copy_follows_slowly_gets_no_gradient_and_queues_its_keys():
    network, images = PscoNetwork(16, 2, 8), torch.rand(4, 3, 16, 16)
    follower = MomentumEncoder(network, queue=10)
    mine, theirs = next(follower.parameters()), next(network.parameters())
    weight, queue = mine.clone(), follower.queue.clone()
    theirs.detach().add_(1)

    keys, past = follower(network, images)
    psco_loss(network(images)[:, 1], keys, past).backward()
    torch.testing.assert_close(mine, weight + 0.01)
    assert all(parameter.grad is None for parameter in follower.parameters())
    assert all(parameter.grad is not None for parameter in network.parameters())
    assert torch.equal(past, queue)
    assert torch.equal(follower.queue, torch.cat([queue[4:], keys]))


def test_predictions_of_queries_meet_prototypes_of_projections(fit):
    # Each image is its projection, then its prediction.
    support = torch.tensor([[[1.0, 0], [0, -1]], [[0, 1], [0, -1]], [[-1, 0], [0, 1]]])
    query = torch.tensor([[[-1.0, 0], [1, 0]]])
    scores = fit("psco").classify(support[None], torch.tensor([[0, 0, 1]]), query[None])
    assert scores.flatten().tolist() == pytest.approx([math.sqrt(0.5), -1])
