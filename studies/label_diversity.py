"""The paper's supervised diversity scores, from the label grids alone."""

import numpy as np

from fewdiv import attribute_partitions, iou_diversity
from fewdiv.data.importer import labels_without_images
from fewdiv.tasks.suites import get_suite

PAIRS = 2000
SUITES = ("smallnorb", "shapes3d", "mpi3d-hard")
SMALLNORB_LEVELS = (5, 5, 18, 9, 6)


def training_factors(suite_name: str) -> tuple[np.ndarray, list[int], list[int]]:
    """The training labels [images, factors], and the columns of `supervised-original` and of the oracle."""
    if suite_name == "smallnorb":
        # Its training set is the whole grid, and the order of rows changes no overlap.
        grid = np.indices(SMALLNORB_LEVELS).reshape(len(SMALLNORB_LEVELS), -1).T
        return grid, [0, 1], [2, 3, 4]
    suite = get_suite(suite_name)
    labels = labels_without_images(suite.data)
    untested = [factor.name for factor in labels.factors if factor.name not in suite.test_factors]
    original_columns = labels.columns(suite.train_factors or untested)
    oracle_columns = labels.columns(suite.test_factors)
    return labels.values[labels.train], original_columns, oracle_columns


def main() -> None:
    print("suite: original, all, oracle (± standard error)")
    for name in SUITES:
        factors, original_columns, oracle_columns = training_factors(name)
        cells = []
        for chosen in (factors[:, original_columns], factors, factors[:, oracle_columns]):
            diversity = iou_diversity(attribute_partitions(chosen), PAIRS)
            cells.append(f"{diversity.score:.3f} ± {diversity.error:.3f}")
        print(f"{name}: {', '.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
