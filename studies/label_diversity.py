"""The paper's supervised diversity scores, from the label grids alone."""

import numpy as np

from fewdiv import attribute_partitions, iou_diversity
from fewdiv.data.official_labels import labels_without_images
from fewdiv.tasks.suites import get_suite

PAIRS = 2000
SUITES = ("smallnorb", "shapes3d", "mpi3d-hard")


def training_factors(suite_name: str) -> tuple[np.ndarray, list[int], list[int]]:
    """The training labels, and the columns that `supervised-original` and the oracle get."""
    if suite_name == "smallnorb":
        # Its training set is the whole grid, and the order of rows changes no overlap.
        return np.indices((5, 5, 18, 9, 6)).reshape(5, -1).T, [0, 1], [2, 3, 4]
    suite = get_suite(suite_name)
    labels = labels_without_images(suite.data)
    untested = [factor.name for factor in labels.factors if factor.name not in suite.test_factors]
    return (
        labels.values[labels.train],
        labels.columns(suite.train_factors or untested),
        labels.columns(suite.test_factors),
    )


def main() -> None:
    print("suite: original, all, oracle (± standard error)")
    for name in SUITES:
        factors, original, tested = training_factors(name)
        choices = factors[:, original], factors, factors[:, tested]
        found = [iou_diversity(attribute_partitions(each), PAIRS) for each in choices]
        print(f"{name}: " + ", ".join(f"{each.score:.3f} ± {each.error:.3f}" for each in found), flush=True)


if __name__ == "__main__":
    main()
