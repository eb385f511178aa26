"""Finding the copies and near-copies that inflate scores, in time that grows about linearly.

Images are compared as thumbnails. To avoid comparing all pairs, the thumbnails are sorted several times by
the signs of random projections (Charikar, 2002), and each is compared with the next few in each order.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from ..data.blocks import checksums
from ..data.labels import Labels
from ..progress import note, track
from .labelling import Labelling

_SPLITS = ("test", "val", "training")  # of copies in several, the one in the earliest split is kept
_THUMBNAIL_SIDE = 12
_ORDERS = 8
_NEIGHBOURS = 3
_BITS = 64
_ROWS_AT_ONCE = 4096

# Limits that let JPEG at quality 50, halving and 10% more light through. Levels are out of 255.
_MAX_PATTERN_DIFFERENCE = 0.17  # at any pixel, in standard deviations of the image's brightness
_MAX_COLOUR_DIFFERENCE = 13  # at any pixel, in levels of Cb and Cr
_MAX_LIGHT_RATIO = 1.2  # of the mean brightness, and of its standard deviation
_MIN_CONTRAST = 3  # flatter images have no pattern to compare, and count only as exact copies


@dataclass(frozen=True)
class Copies:
    """Which images are copies of each other: those that share a number in `exact` or in `near`."""

    exact: np.ndarray  # the same pixels
    near: np.ndarray  # exact copies, near-copies, and near-copies of those


def check_copies(labelling: Labelling, blocks: Iterable[tuple], drop: bool) -> Labels:
    """Note the copies across the splits and within a class. If `drop`, they are put in no split."""
    labels, describe = labelling.labels, labelling.images.describe
    copies = find_copies(blocks, len(labels.values))
    splits = np.full(len(labels.values), _SPLITS.index("training"))
    splits[labels.val] = _SPLITS.index("val")
    splits[labels.test] = _SPLITS.index("test")
    across_splits, within_class, labelled_differently = _sort_out(copies, labelling, splits)

    for where, pairs in (("across the splits", across_splits), ("within a class", within_class)):
        if pairs:
            exact = sum(copies.exact[row] == copies.exact[original] for row, original in pairs)
            example = ", a copy of ".join(f"{describe(row)} ({_SPLITS[splits[row]]})" for row in pairs[0])
            note(f"Copies {where}: {exact:,} exact and {len(pairs) - exact:,} near, such as {example}")
    inflating = [row for row, _ in across_splits + within_class]
    if inflating and drop:
        note(f"These copies are left out: {len(inflating):,} in all.")
        train, val, test = (np.setdiff1d(rows, inflating) for rows in (labels.train, labels.val, labels.test))
        labels = replace(labels, train=train, val=val, test=test)
    elif inflating:
        note("Such copies inflate scores. --drop-duplicates leaves them out.")
    if labelled_differently:
        note(
            "Images with the same pixels as another, but other tested labels, are kept: "
            f"{len(labelled_differently):,}, such as {' and '.join(map(describe, labelled_differently[0]))}"
        )
    return labels


def _sort_out(copies: Copies, labelling: Labelling, splits: np.ndarray) -> tuple[list, list, list]:
    """List the copies across the splits, those within a class, and exact ones with other labels.

    Each is a row and the row that it repeats. Of a group of copies, one split keeps one image a class.
    """
    classes = labelling.labels.values[:, labelling.labels.columns(labelling.test_factors)]
    groups = defaultdict(list)
    has_copies = np.bincount(copies.near)[copies.near] > 1
    for row in np.flatnonzero(has_copies).tolist():
        groups[copies.near[row]].append(row)

    across_splits, within_class, labelled_differently = [], [], []
    for rows in groups.values():
        if not labelling.split_is_random:  # in a random split, favouring test would raise its share
            rows.sort(key=splits.__getitem__)
        kept_of_class: dict[bytes, int] = {}
        kept_with_pixels: dict[int, int] = {}
        for row in rows:
            if splits[row] != splits[rows[0]]:
                across_splits.append((row, kept_with_pixels.get(copies.exact[row], rows[0])))
            elif (kept := kept_of_class.setdefault(classes[row].tobytes(), row)) != row:
                within_class.append((row, kept))
            elif (kept := kept_with_pixels.setdefault(copies.exact[row], row)) != row:
                labelled_differently.append((row, kept))
    return across_splits, within_class, labelled_differently


def find_copies(blocks: Iterable[tuple], count: int) -> Copies:
    """Group `count` images, given in blocks of rows and their uint8 pixels [n, size, size, 3]."""
    from scipy.sparse import coo_matrix
    from scipy.sparse.csgraph import connected_components

    pixel_sums = np.zeros(count, np.uint64)
    thumbnails = np.zeros((count, _THUMBNAIL_SIDE**2, 3), np.uint8)
    with track("Looking for copies", count) as advance:
        for rows, images, *_ in blocks:
            pixel_sums[rows] = checksums(np.ascontiguousarray(images))
            thumbnails[rows] = [_thumbnail(image) for image in images]
            advance(len(rows))

    _, first_copies, exact = np.unique(pixel_sums, return_index=True, return_inverse=True)
    first, second = _near_pairs(_Thumbnails(thumbnails[first_copies]))
    links = coo_matrix((np.ones(len(first), bool), (first, second)), shape=(len(first_copies),) * 2)
    _, near = connected_components(links, directed=False)
    return Copies(exact, near[exact])


def _thumbnail(image: np.ndarray) -> np.ndarray:
    """Shrink an image to uint8 [pixels, 3] of brightness, Cb and Cr."""
    small = Image.fromarray(image).resize((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE), Image.Resampling.BILINEAR)
    return np.asarray(small.convert("YCbCr")).reshape(-1, 3)


class _Thumbnails:
    def __init__(self, thumbnails: np.ndarray) -> None:
        self.colours = thumbnails[:, :, 1:]  # uint8 [images, pixels, 2]
        # [images, pixels]: the brightness, which is brought to mean 0 and standard deviation 1
        self.patterns = thumbnails[:, :, 0].astype(np.float32)
        self.brightness = self.patterns.mean(axis=1)
        self.patterns -= self.brightness[:, None]
        self.contrast = np.sqrt(np.einsum("ij,ij->i", self.patterns, self.patterns) / _THUMBNAIL_SIDE**2)
        self.patterns /= np.maximum(self.contrast, _MIN_CONTRAST)[:, None]

    def vectors(self, rows: np.ndarray) -> np.ndarray:
        """Pattern and colour side by side, scaled so that their limits are equal."""
        colours = self.colours[rows].reshape(len(rows), -1).astype(np.float32)
        return np.hstack([self.patterns[rows] / _MAX_PATTERN_DIFFERENCE, colours / _MAX_COLOUR_DIFFERENCE])

    def near_pairs(self, pairs: np.ndarray) -> np.ndarray:
        """Those of `pairs`, [n, 2], that are near-copies. The cheaper checks come first."""
        for light in (self.brightness, self.contrast):
            both = light[pairs]
            pairs = pairs[both.max(axis=1) <= _MAX_LIGHT_RATIO * both.min(axis=1)]
        difference = self.patterns[pairs[:, 0]] - self.patterns[pairs[:, 1]]
        pairs = pairs[np.abs(difference).max(axis=1) <= _MAX_PATTERN_DIFFERENCE]
        difference = self.colours[pairs[:, 0]].astype(np.int16) - self.colours[pairs[:, 1]]
        return pairs[np.abs(difference).max(axis=(1, 2)) <= _MAX_COLOUR_DIFFERENCE]


def _near_pairs(thumbnails: _Thumbnails) -> np.ndarray:
    """Find the near-copies, as indices [2, pairs]."""
    rows = np.flatnonzero(thumbnails.contrast >= _MIN_CONTRAST)
    found = [np.empty((0, 2), np.int64)]
    if len(rows) < 2:
        return found[0].T
    for codes in _codes(thumbnails, rows).T:
        order = rows[np.argsort(codes, kind="stable")]
        for step in range(1, _NEIGHBOURS + 1):
            pairs = np.stack([order[:-step], order[step:]], axis=1)
            found += [thumbnails.near_pairs(chunk) for chunk in _chunks(pairs)]
    return np.concatenate(found).T


def _codes(thumbnails: _Thumbnails, rows: np.ndarray) -> np.ndarray:
    """Number the images, [rows, orders], so that the leading bits of similar ones agree."""
    sample = rows[:: len(rows) // _ROWS_AT_ONCE + 1]
    centre = thumbnails.vectors(sample).mean(axis=0)
    # RandomState, whose numbers NumPy promises never to change: they decide which images are dropped.
    directions = np.random.RandomState(0).standard_normal((len(centre), _ORDERS * _BITS)).astype(np.float32)
    codes = []
    for chunk in _chunks(rows):
        signs = (thumbnails.vectors(chunk) - centre) @ directions > 0
        codes.append(np.packbits(signs, axis=1).view(">u8").astype(np.uint64))
    return np.concatenate(codes)


def _chunks(array: np.ndarray) -> list[np.ndarray]:
    return [array[start : start + _ROWS_AT_ONCE] for start in range(0, len(array), _ROWS_AT_ONCE)]
