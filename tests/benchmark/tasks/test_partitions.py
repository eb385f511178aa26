import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fewdiv
from fewdiv.tasks.partitions import LabelPartitions


def plain_partitions(factors, min_size):
    """The protocol's definition, word for word."""
    sizes, found = factors.max(0) + 1, []
    for i, j in itertools.combinations(range(factors.shape[1]), 2):
        for a, b in itertools.product(range(sizes[i] - 1), range(sizes[j])):
            first = (factors[:, i] == a) & (factors[:, j] == b)
            second = (factors[:, i] == a + 1) & (factors[:, j] == (b + 1) % sizes[j])
            if min(first.sum(), second.sum()) >= min_size:
                found.append(np.where(first, 0, np.where(second, 1, -1)).tolist())
    return found


@given(st.lists(st.integers(1, 4), min_size=2, max_size=4), st.integers(1, 6), st.integers(0, 999))
def test_partitions_follow_the_definition(levels, min_size, seed):
    factors = np.random.default_rng(seed).integers(-1, levels, (80, len(levels)))
    found = fewdiv.attribute_partitions(factors, min_size)
    assert [labels.tolist() for labels in found] == plain_partitions(factors, min_size)


@pytest.mark.parametrize(
    ("levels", "count"),
    [
        *[((5, 5), 20), ((5, 5, 18, 9, 6), 587), ((18, 9, 6), 303)],  # SmallNORB
        *[((10, 8, 4), 136), ((10, 10, 10, 8, 4, 15), 1177), ((10, 10, 15), 360)],  # Shapes3D
        *[((6, 6, 2), 50), ((6, 6, 2, 3, 3, 10, 10), 512), ((10, 10), 90), ((3, 3), 6)],  # MPI3D
    ],
)
def test_the_protocols_counts(levels, count):
    grid = np.indices(levels).reshape(len(levels), -1).T
    assert len(fewdiv.attribute_partitions(np.tile(grid, (10 if len(levels) < 4 else 1, 1)))) == count


def test_one_factor_gives_one_partition_of_its_large_levels():
    (labels,) = fewdiv.attribute_partitions(np.array([[4], [4], [7], [-1], [9], [9]]), min_size=2)
    assert labels.tolist() == [0, 0, -1, -1, 1, 1]


def test_small_clusters_and_partitions_with_too_few_are_dropped():
    kept = LabelPartitions([[0, 0, 1, 1, 2], [0, 0, 0, 0, 1]], min_size=2, ways=2)
    assert [labels.tolist() for labels in kept] == [[0, 0, 1, 1, -1]]


@pytest.mark.parametrize(
    ("factors", "message"),
    [(np.zeros((4, 2)), "integers"), (np.zeros(4, int), "shape"), (np.zeros((1, 700), int), "632 factors")],
)
def test_bad_factors_are_refused(factors, message):
    with pytest.raises(fewdiv.InputError, match=message):
        fewdiv.attribute_partitions(factors)
