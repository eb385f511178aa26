import numpy as np
import pytest
import torch
from scipy import stats
from scipy.special import logsumexp
from torch import nn

from fewdiv.baselines.ptft import contrastive_loss, new_layers


def test_the_loss_is_nt_xent():
    projections = torch.randn(6, 5)
    units = (projections / projections.norm(dim=1, keepdim=True)).numpy()
    losses = [
        logsumexp(np.delete(units, i, axis=0) @ units[i] / 0.5) - units[i] @ units[(i + 3) % 6] / 0.5
        for i in range(6)
    ]
    assert contrastive_loss(projections).item() == pytest.approx(np.mean(losses), rel=1e-5)


def test_batched_heads_are_one_linear_layer_an_episode(fit):
    method = fit("ptft", head_steps=5, head_lr=0.05)
    support, query = torch.randn(2, 3, 6, method.network.length)
    labels = torch.tensor([[0, 1, 1, 0, 0, 1], [1, 1, 0, 0, 0, 1], [0, 0, 1, 1, 0, 1]])
    for episode, scores in enumerate(method.classify(support, labels, query)):
        layer = nn.Linear(method.network.length, 2)
        (start,) = new_layers(method.seed, labels[[episode]], method.network.length)
        layer.load_state_dict({"weight": start[:, :-1], "bias": start[:, -1]})
        optimizer = torch.optim.Adam(layer.parameters(), 0.05)
        for _ in range(5):
            optimizer.zero_grad()
            nn.functional.cross_entropy(layer(support[episode]), labels[episode]).backward()
            optimizer.step()
        torch.testing.assert_close(scores, layer(query[episode]), atol=1e-4, rtol=0)


def test_layers_start_as_torch_starts_them():
    ours = new_layers(0, torch.tensor([[0, 1, 2]]), 900)
    assert stats.ks_2samp(ours.flatten(), nn.Linear(900, 3).weight.detach().flatten()).pvalue > 0.001


def test_the_start_favours_no_class_over_many_episodes(fit):
    method = fit("ptft", head_steps=0)
    labels = (torch.rand(400, 10).argsort() < 5).long()
    alike = 1 + torch.rand(400, 10, method.network.length) / 100
    assert 0.35 < method.classify(alike, labels, alike).argmax(2).float().mean() < 0.65
