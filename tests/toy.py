"""A tiny data set in which every image spells out its own labels, and small methods to run on it."""

import numpy as np
import torch

import fewdiv
from fewdiv.data.labels import Factor, grid_labels
from fewdiv.data.writer import write_store

FACTORS = tuple(Factor.numbered(*each) for each in (("red", 3), ("green", 2), ("blue", 3), ("noise", 2)))
STEP = 60


def make_toy(name="toy", salt=0, copies=20, **how):
    """Each channel's brightness is a factor, and the first pixel holds the row. Red and green are tested."""
    grid = grid_labels("toy", (*FACTORS, Factor.numbered("copy", copies)), 27 * copies, 9 * copies)
    labels = type(grid)(FACTORS, grid.values[:, :4], grid.train, grid.val, grid.test)
    rows = np.arange(len(labels.values))
    noise = np.random.default_rng(salt).integers(0, 40, (len(rows), 16, 16, 3))
    images = (STEP * labels.values[:, None, None, :3] + noise).astype(np.uint8)
    images[:, 0, 0, 0], images[:, 0, 0, 1] = rows // 256, rows % 256
    how = {"kind": "other", "test_factors": ("red", "green")} | how
    return write_store(name, labels, [(rows, images, rows + salt)], image_size=16, **how)


def rows_of(images):
    """The source rows of full-size toy images."""
    corner = (images[..., :2, 0, 0] * 255).round().long()
    return (256 * corner[..., 0] + corner[..., 1]).numpy()


class Centroid(fewdiv.Method):
    def predict(self, support, labels, query):
        support, query = support.mean((-1, -2)), query.mean((-1, -2))
        weights = torch.nn.functional.one_hot(labels).float()
        return -torch.cdist(query, weights.mT @ support / weights.sum(1)[..., None])
