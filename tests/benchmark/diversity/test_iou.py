import itertools
import json

import numpy as np
import pytest
from helpers import run_cli
from hypothesis import given
from hypothesis import strategies as st
from toy import make_toy

import fewdiv
from fewdiv.diversity.iou import measure
from fewdiv.tasks.episodes import EpisodeKey
from fewdiv.tasks.partitions import LabelPartitions

labelings = st.lists(st.sampled_from([-1, 0, 1, 2, 5000]), min_size=12, max_size=12).filter(
    lambda x: max(x) >= 0
)


def classes(labels):
    return [{i for i, each in enumerate(labels) if each == label} for label in sorted(set(labels) - {-1})]


def iou(a, b):
    return len(a & b) / len(a | b) if a | b else 0


def test_the_protocols_example():
    assert fewdiv.partition_distance([0, 0, 0, 1, 1, 1], [0, 0, 1, 1, 1, 1]) == pytest.approx(
        0.291667, abs=1e-6
    )


@given(labelings, labelings)
def test_both_matchings_equal_a_plain_version_with_sets(a, b):
    first, second = classes(a), classes(b)
    count, free, total = max(len(first), len(second)), list(second), 0
    for each in first:
        best = max(free, key=lambda other: iou(each, other), default=set())
        if iou(each, best):
            total += iou(each, best)
            free.remove(best)
    assert fewdiv.partition_distance(a, b) == pytest.approx(1 - total / count)
    padded = second + [set()] * (count - len(second))
    most = max(sum(map(iou, first, order)) for order in itertools.permutations(padded))
    assert fewdiv.partition_distance(a, b, optimal=True) == pytest.approx(1 - most / count)


def test_the_score_samples_distinct_pairs_and_its_error_covers_the_mean_of_all():
    partitions = list(np.random.default_rng(0).integers(0, [[2], [3], [5], [9], [20]], (5, 200)))
    exact = np.mean([fewdiv.partition_distance(*pair) for pair in itertools.permutations(partitions, 2)])
    found = fewdiv.iou_diversity(partitions, pairs=400)
    assert abs(found.score - exact) < 3 * found.error < 0.02


def test_the_published_smallnorb_rows_from_labels_alone():
    grid = np.indices((5, 5, 18, 9, 6)).reshape(5, -1).T
    for factors, published in ((grid[:, :2], 0.95), (grid, 0.98), (grid[:, 2:], 0.99)):
        found = fewdiv.iou_diversity(fewdiv.attribute_partitions(factors), pairs=2000)
        assert found.score == pytest.approx(published, abs=0.02)


def test_noise_is_diverse_but_not_learnable():
    generator, key = np.random.default_rng(0), EpisodeKey("test", 1, "train", 2, 5, 5, 0)
    shade = generator.integers(0, 2, 4000)
    data = fewdiv.TrainingData(
        (200 * shade[:, None, None, None] + generator.integers(0, 50, (4000, 4, 4, 3))).astype("u1")
    )
    real = measure(data, LabelPartitions([data.images(slice(None)).mean((1, 2, 3)) > 0.5] * 2), key)
    noise = measure(data, LabelPartitions(generator.integers(0, 2, (8, 4000))), key)
    # Two random halves share a third of their union.
    assert real["score"] == 0 and real["random_level"] == pytest.approx(2 / 3, abs=0.02)
    assert noise["score"] == pytest.approx(2 / 3, abs=0.02)
    assert real["learnability"] == 100 and noise["learnability"] == pytest.approx(50, abs=4)


@pytest.mark.parametrize(
    "partitions", [[[0, 1]], [[0, 1], [0, 1, 1]], [[0.5, 1], [0, 1]], [[-1, -1], [0, 1]]]
)
def test_bad_partitions_are_refused(partitions):
    with pytest.raises(fewdiv.InputError):
        fewdiv.iou_diversity(partitions)


def test_the_command_prints_what_eval_records():
    make_toy()
    (result,) = fewdiv.evaluate("supervised-all", "toy", budget="smoke")
    printed = json.loads(
        run_cli("diversity", "-m", "supervised-all", "-s", "toy", "--budget", "smoke", "--json").out
    )
    assert result.diversity.model_dump().items() <= printed.items()
    refused = run_cli("diversity", "-m", "fsda", "-s", "toy")
    assert refused.code == 2 and "no partitions" in refused.err
