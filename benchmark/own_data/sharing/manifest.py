"""The layout of an export, which its writer and its reader share.

README.md                       the card
fewdiv.json                     the manifest
data/SPLIT-00000-of-00001.parquet   for train, validation and test: a PNG and the labels of each image
rows-in-no-split.parquet        the labels of rows without an image, which the fingerprint covers too
"""

from collections import Counter
from typing import Any

from pydantic import BaseModel, Field

from ...data.labels import Factor
from ...data.store import Kind

EXPORT_FORMAT = 3
MANIFEST_FILE = "fewdiv.json"
UNUSED_ROWS_FILE = "rows-in-no-split.parquet"
SPLITS = ("train", "validation", "test")  # here train is without validation, as is usual on the Hub


class Manifest(BaseModel, frozen=True):
    """What the store has that its Parquet files do not say."""

    format: int
    suite: str
    data: str  # the store's name, which for own data is the suite's
    from_catalog: bool
    fingerprint: str = Field(pattern="^[0-9a-f]{64}$")
    content_key: str  # of the fingerprint, the labels and the pixels, so that an edit to any is noticed
    image_size: int = Field(ge=1, le=1024)
    kind: Kind
    concepts: int | None
    partial: bool
    factors: tuple[Factor, ...] = Field(min_length=1)
    test_factors: tuple[str, ...] = Field(min_length=1)
    val_factors: tuple[str, ...]
    has_file_names: bool
    has_groups: bool = False
    terms: str | None

    def column(self, name: str) -> str:
        """The Parquet column for `image`, `row`, `file` or `group`, whose name gives way to a factor's."""
        while any(factor.name == name for factor in self.factors):
            name += "_"
        return name

    def label_features(self) -> dict[str, Any]:
        """Every column but the image, as the `datasets` library describes them."""
        import datasets

        features = {}
        for factor in self.factors:
            features[factor.name] = datasets.ClassLabel(names=_distinct(factor.levels))
        features[self.column("row")] = datasets.Value("int64")
        if self.has_file_names:
            features[self.column("file")] = datasets.Value("string")
        if self.has_groups:
            features[self.column("group")] = datasets.Value("int64")
        return features

    def features(self) -> Any:
        import datasets

        return datasets.Features({self.column("image"): datasets.Image(), **self.label_features()})


def _distinct(levels: tuple[str, ...]) -> list[str]:
    """Make class names that differ, which levels that are rounded numbers may not."""
    counts = Counter(levels)
    return [level if counts[level] == 1 else f"{level} ({code})" for code, level in enumerate(levels)]
