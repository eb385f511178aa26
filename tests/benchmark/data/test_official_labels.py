"""The protocol's numbers of images and of label partitions."""

import itertools

import numpy as np
import pytest

from fewdiv.data.importer import labels_without_images
from fewdiv.data.readers import LFWA, Causal3D, CelebA, SmallNORB
from fewdiv.errors import InputError
from fewdiv.tasks.partitions import attribute_partitions
from fewdiv.tasks.suites import declared_suites


def counts(suite, factors, train, test):
    """Partitions for supervised-original, -all and -oracle, and for the test."""
    names, suite = [factor.name for factor in factors], declared_suites()[suite]
    original = suite.train_factors or set(names) - set(suite.test_factors)
    sets = (train, original), (train, names), (train, suite.test_factors), (test, suite.test_factors)
    return [len(attribute_partitions(values[:, sorted(map(names.index, chosen))])) for values, chosen in sets]


@pytest.mark.parametrize(
    ("name", "sizes", "expected"),
    [
        ("shapes3d", (400_000, 50_000), {"shapes3d": [136, 1177, 360, 360]}),
        ("mpi3d", (1_000_000, 30_000), {"mpi3d-hard": [50, 512, 90, 90], "mpi3d-easy": [50, 512, 6, 6]}),
    ],
)
def test_grid_counts(name, sizes, expected):
    labels = labels_without_images(name)
    assert (len(labels.train), len(labels.test), len(labels.val)) == (*sizes, 20_000)
    assert not np.isin(labels.test, labels.train).any()
    train, test = labels.values[labels.train], labels.values[labels.test]
    assert {suite: counts(suite, labels.factors, train, test) for suite in expected} == expected


def test_smallnorb_counts():
    grid = np.array(list(itertools.product(*(range(len(factor.levels)) for factor in SmallNORB.FACTORS))))
    assert len(grid) == 24_300
    assert counts("smallnorb", SmallNORB.FACTORS, grid, grid) == [20, 587, 303, 303]


@pytest.mark.parametrize(
    ("suite", "factors", "columns"),
    [
        ("causal3d", Causal3D.FACTORS, [7, 8, 9]),
        ("causal3d-lighting", Causal3D.FACTORS, [6, 8, 9]),
        ("celeba-random", CelebA.FACTORS, [0, 3, 4, 10, 12, 14, 16, 21]),
        ("lfwa", LFWA.FACTORS, [2, 10, 15, 29, 38, 41, 61, 63]),
    ],
)
def test_suites_test_the_published_columns(suite, factors, columns):
    assert {factors[column].name for column in columns} == set(declared_suites()[suite].test_factors)


@pytest.mark.parametrize("name", ["celeba", "smallnorb"])
def test_other_labels_need_files(name):
    with pytest.raises(InputError, match="labels"):
        labels_without_images(name)
