"""AMI, MIG, DCI and the similarity of tasks, against closed forms."""

import numpy as np
import pytest
from scipy.stats import entropy

from fewdiv import attribute_partitions
from fewdiv.diversity.disentanglement import concentration, dci, mig
from fewdiv.diversity.found import ami_table, solved_share

RANDOM = np.random.default_rng(0)
# Every combination of two factors of four levels, equally often.
FACTORS = RANDOM.permutation(np.indices((4, 4, 150)).reshape(3, -1).T[:, :2])
A, B = FACTORS.T
NOISE = RANDOM.integers(0, 50, len(A))


def as_codes(*dimensions):
    return np.stack(dimensions, axis=1).reshape(len(A), len(dimensions), -1).astype(np.float32)


def test_ami_is_the_information_over_the_mean_entropy():
    table = ami_table(np.stack([7 - A, A // 2, 4 * A + B, NOISE]), FACTORS)
    # In bits: a half has 1 of (1 + 2) / 2, and the joint cells 2 of (4 + 2) / 2.
    np.testing.assert_allclose(table, [[1, 0], [2 / 3, 0], [2 / 3, 2 / 3], [0, 0]], atol=0.005)


def test_ami_leaves_out_images_without_a_class_or_a_label():
    partition = np.where(NOISE < 25, A, -1)
    factor = np.where(NOISE % 2, A, -1)
    assert ami_table(partition[None], factor[:, None]) == pytest.approx(1)


@pytest.mark.parametrize("labels", [[0, 0, 0, 0], [0, 1, 2, 3], [-1, -1, -1, -1]])
def test_labels_that_say_nothing_do_not_match_themselves(labels):
    assert ami_table(np.array([labels]), np.array([labels]).T) == 0


@pytest.mark.parametrize(
    ("dimensions", "expected"),
    [
        ([A, B], 1),
        ([A, A, B], 1 / 2),  # a copy closes A's gap
        ([A // 2, B], 3 / 4),  # one of A's two bits
        ([A, A // 2, B, B // 2], 1 / 2),
        ([A], 1 / 2),
        ([0 * A, 0 * B], 0),
        ([A + B, A - B], 0),
        ([np.eye(4)[A], np.eye(4)[B]], 1),
    ],
)
def test_mig(dimensions, expected):
    assert mig(as_codes(*dimensions), FACTORS) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("dimensions", "expected"),
    [
        ([A, B], (1, 1, 1)),
        ([np.eye(4)[A], np.eye(4)[B]], (1, 1, 1)),
        ([4 * A + B, 0 * A], (0, 1, 1)),  # one dimension holds both
        # A's first bit removes 1/4 of a Gini impurity of 3/4, and its second the rest, in either order.
        ([A // 2, A % 2, B // 2, B % 2], (1, 0.52, 1)),
        ([0 * A, 0 * B], (0, 0, 1 / 4)),
    ],
)
def test_dci(dimensions, expected):
    assert tuple(vars(dci(as_codes(*dimensions), FACTORS)).values()) == pytest.approx(expected, abs=0.04)


def test_missing_labels_are_no_level():
    factors = np.where(NOISE[:, None] < 25, FACTORS, -1)
    assert mig(as_codes(A, B), factors) == pytest.approx(1, abs=0.01)
    assert dci(as_codes(A, B), factors).informativeness == 1


def test_concentration_weighs_each_row_by_its_importance():
    importances = np.array([[0.6, 0.2], [0.0, 0.2], [0.0, 0.0]])
    assert concentration(importances) == pytest.approx(0.8 * (1 - entropy([3, 1], base=2)) + 0.2)


@pytest.mark.parametrize(
    ("kind", "solvers", "expected"),
    [
        ("single", [A, B, NOISE], 1),
        ("single", [A], 1 / 2),
        ("single", [A // 2, B // 2], 4 / 6),  # of a factor's six pairs of levels, four cross its halves
        ("single", [np.where(NOISE < 25, factor, -1) for factor in (A, B)], 1 / 2),
        ("single", [NOISE, np.arange(len(A))], 0),
        ("pair", [A], 1),  # either factor tells such classes apart
        ("and", [A, B], 1 / 2),  # one factor rules out half of the near misses
    ],
)
def test_solved_share(kind, solvers, expected):
    tasks = attribute_partitions(FACTORS, kind=kind)
    assert solved_share(tasks, np.stack(solvers)) == pytest.approx(expected, abs=0.04)
