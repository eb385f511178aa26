import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fewdiv import devices
from fewdiv.toolkit import AdaptationOptions, Engine
from fewdiv.toolkit.maml import engine
from fewdiv.toolkit.maml.reference import PlainLearner


def problem(ways=2, tasks=3, shots=3, queries=2, seed=0, second_order=True, **options):
    torch.manual_seed(seed)
    options = AdaptationOptions(**{"image_size": 18, "width": 4} | options)
    learner, size = Engine(options, ways, second_order=second_order), options.image_size
    flat = learner.network.initial().double()
    flat += 0.2 * torch.randn_like(flat)
    for scale in learner.network.split(flat)[1:12:3]:
        scale[::2] = -scale[::2].abs()
    episode = []
    for each in (shots, queries):
        labels = torch.stack([torch.randperm(ways * each) % ways for _ in range(tasks)])
        episode += [torch.rand(tasks, ways * each, 3, size, size, dtype=torch.float64), labels]
    return learner, flat, episode


def assert_equals_plain(learner, flat, episode):
    plain = PlainLearner(learner.options, learner.network.ways, learner._second_order)
    expected = plain.meta_gradient(flat, *episode)
    assert expected.abs().max() > 1e-3
    assert (learner.meta_gradient(flat, *episode) - expected).abs().max() < 1e-9
    assert (learner.predict(flat, *episode[:3]) - plain.predict(flat, *episode[:3])).abs().max() < 1e-9


@pytest.mark.parametrize("norm", ["batch", "support"])
@pytest.mark.parametrize("second_order", [True, False])
def test_equals_the_plain_loop_with_negative_scales(second_order, norm):
    assert_equals_plain(*problem(second_order=second_order, norm=norm))


def test_equals_the_plain_loop_at_the_papers_shapes():
    assert_equals_plain(*problem(tasks=1, shots=5, queries=5, image_size=84, width=32))


@pytest.mark.parametrize("size", [32, 48])
def test_equals_the_plain_loop_on_flat_images_whose_pools_tie(size):
    learner, flat, episode = problem(image_size=size)
    for index in (0, 2):
        corner = episode[index][..., :2, :2]
        episode[index] = corner.repeat_interleave(size // 2, -1).repeat_interleave(size // 2, -2)
    assert_equals_plain(learner, flat, episode)


@settings(max_examples=12)
@given(st.integers(2, 4), st.integers(1, 3), st.integers(2, 3), st.integers(16, 45), st.integers(0, 3))
def test_equals_the_plain_loop_at_any_shape(ways, tasks, shots, size, steps):
    assert_equals_plain(*problem(ways, tasks, shots, seed=size, image_size=size, inner_steps=steps))


@pytest.mark.parametrize("norm", ["batch", "support"])
def test_the_gradient_is_that_of_the_predictions(norm):
    learner, flat, episode = problem(norm=norm)
    direction, step = torch.randn_like(flat), 1e-8

    def loss(at):
        return torch.nn.functional.cross_entropy(learner.predict(at, *episode[:3]).mT, episode[3])

    slope = (loss(flat + step * direction) - loss(flat - step * direction)) / (2 * step)
    assert float(learner.meta_gradient(flat, *episode) @ direction) == pytest.approx(float(slope), rel=1e-4)


def test_one_task_at_a_time_equals_all_at_once(monkeypatch):
    learner, flat, episode = problem()
    batched = learner.meta_gradient(flat, *episode)
    monkeypatch.setattr(engine, "CPU_PIXELS_AT_ONCE", 1)
    torch.testing.assert_close(learner.meta_gradient(flat, *episode), batched, atol=1e-11, rtol=0)


@pytest.mark.parametrize(("norm", "inductive"), [("batch", False), ("support", True)])
def test_only_support_norm_is_inductive(norm, inductive):
    learner, flat, (support, labels, query, _) = problem(norm=norm)
    fewer, every = (learner.predict(flat, support, labels, each) for each in (query[:, :2], query))
    assert torch.allclose(fewer, every[:, :2]) == inductive


def test_the_step_never_reads_a_value_on_the_host():
    """Meta tensors have no values, so a read fails here as it would in a CUDA graph."""
    learner, flat, episode = problem(inner_steps=1, tasks=2)
    with pytest.MonkeyPatch.context() as patch:
        # The one operation that has no meta kernel.
        patch.setattr(torch, "batch_norm_update_stats", lambda y, *_: torch.var_mean(y, (0, 2, 3))[::-1])
        gradient = learner.meta_gradient(*(each.to("meta") for each in (flat, *episode)))
    assert gradient.shape == flat.shape and gradient.is_meta


def test_bfloat16_rounds_the_gradient_and_no_more():
    exact, flat, episode = problem(inner_steps=1, width=8)
    flat = flat.float()
    episode = [each.float() if each.is_floating_point() else each for each in episode]
    expected = exact.meta_gradient(flat, *episode)
    found = Engine(exact.options, 2, "bfloat16").meta_gradient(flat, *episode)
    assert found.dtype == torch.float32
    assert 0.9 < torch.cosine_similarity(found, expected, dim=0) < 1 - 1e-6
    assert found.norm() / expected.norm() == pytest.approx(1, abs=0.1)


def test_the_published_initialisation():
    network = Engine(AdaptationOptions(), 2).network
    parts = network.split(network.initial())
    assert parts[-2].shape == (2, 800) and not any(part.any() for part in (*parts[2:12:3], parts[-1]))
    assert parts[3].abs().max() == pytest.approx((6 / (2 * 288)) ** 0.5, rel=0.01)
    assert all(scale.min() >= 0 and 0.5 < scale.max() < 1 for scale in parts[1:12:3])


def test_a_failed_graph_capture_warns_once_and_goes_on(monkeypatch):
    def refuse(*_):
        raise RuntimeError("operation not permitted when stream is capturing")

    monkeypatch.setattr(devices, "_capture", refuse)
    double = devices.Graphed(lambda x: 2 * x)
    with pytest.warns(UserWarning, match="capture failed") as caught:
        assert [double(torch.tensor(value)).item() for value in (1, 2)] == [2, 4]
    assert len(caught) == 1
