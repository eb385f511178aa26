"""What the low-diversity controls share: one factor, whose classes each belong to one split."""

from collections.abc import Sequence

import numpy as np

from ...errors import InputError
from ..labels import Factor, Labels

# miniImageNet and CIFAR-FS are cut alike.
CLASSES = {"train": 64, "val": 16, "test": 20}
IMAGES_A_CLASS = 600


def class_labels(
    factor: str, classes: Sequence[str], splits: Sequence[str], source: object, names: Sequence[str] | None
) -> Labels:
    """Labels from each row's class and split ("train", "val" or "test"). Val is a part of training."""
    levels, codes = np.unique(np.array(classes, str), return_inverse=True)
    split_of = np.array(splits, str)
    seen: dict[str, str] = {}
    for name, split in zip(classes, splits, strict=True):
        if seen.setdefault(name, split) != split:
            raise InputError(
                f"The class {name} is in both the {seen[name]} and the {split} split of {source}, so this "
                "is not the few-shot split. Get the original files."
            )
    return Labels(
        factors=(Factor(factor, tuple(levels.tolist())),),
        values=codes.astype(np.int32)[:, None],
        train=np.flatnonzero(split_of != "test"),
        val=np.flatnonzero(split_of == "val"),
        test=np.flatnonzero(split_of == "test"),
        names=None if names is None else np.array(names, str),
    )


def shortfall(labels: Labels) -> str:
    """What keeps a copy of miniImageNet or CIFAR-FS from being whole, if anything."""
    splits = np.setdiff1d(labels.train, labels.val), labels.val, labels.test
    for (split, classes), rows in zip(CLASSES.items(), splits, strict=True):
        sizes = np.unique(labels.values[rows], return_counts=True)[1]
        if sizes.tolist() != [IMAGES_A_CLASS] * classes:
            return (
                f"{len(rows):,} {split} images in {len(sizes)} classes, not {classes} classes of "
                f"{IMAGES_A_CLASS} images"
            )
    return ""
