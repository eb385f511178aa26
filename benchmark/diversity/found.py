"""What a method found in some images, and how that compares with their true factors."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from ..progress import track
from ..tasks.partitions import LabelPartitions, attribute_partitions, class_size
from ..tasks.task import TaskKind
from .disentanglement import dci, mig
from .records import Dci, Similarity, missed_factors
from .similarity import solved_share

# The training images come in a random order, so the first ones are a sample.
COMPARED_IMAGES = 50_000
CODED_IMAGES = 5000
SHOWN_PARTITIONS = 40
SHOTS = QUERIES = 5  # a class counts if it is large enough for such an episode


@dataclass(frozen=True, eq=False)
class FoundFactors:
    """What `fewdiv.factors` returns. Images without labels leave the fields from `labels` on empty."""

    method: str
    images: list = field(repr=False)  # each image's file name, or else its row in the data set
    partitions: np.ndarray = field(repr=False)  # [partitions, images], with -1 for no class
    codes: np.ndarray | None = field(repr=False)  # [images, dimensions, length], if the method has any
    labels: pd.DataFrame = field(default_factory=pd.DataFrame, repr=False)  # images by true factors
    ami: pd.DataFrame = field(default_factory=pd.DataFrame, repr=False)  # partitions by true factors
    tested: Sequence[str] = ()
    partial: bool = False  # the data set is a partial copy
    mig: float | None = None
    dci: Dci | None = None
    similarity: Similarity | None = None

    @property
    def recovery(self) -> dict[str, float]:
        """Each true factor's best adjusted mutual information with any partition."""
        return {factor: float(max(column, default=0)) for factor, column in self.ami.items()}

    @property
    def missed(self) -> list[str]:
        return missed_factors(self.recovery)

    def leading_partitions(self) -> list[int]:
        """Choose the partitions to show in a table: each factor's best, and the strongest of the others."""
        if self.ami.empty:
            return list(range(len(self.partitions)))[:SHOWN_PARTITIONS]
        strongest_first = self.ami.max(axis=1).sort_values(ascending=False, kind="stable").index
        leaders = set(self.ami.idxmax())
        leaders_first = sorted(strongest_first, key=lambda partition: partition not in leaders)
        return sorted(leaders_first[:SHOWN_PARTITIONS])

    def to_dict(self) -> dict[str, Any]:
        """Give the figures as plain values, as `fewdiv factors --json` prints them."""
        partitions = [
            {"classes": len(np.unique(labels[labels >= 0])), "images": int((labels >= 0).sum())}
            for labels in self.partitions
        ]
        summary = {"method": self.method, "images": len(self.images), "partitions": partitions}
        if self.labels.empty:
            return summary
        for number, partition in enumerate(partitions):
            partition["ami"] = self.ami.loc[number].to_dict()
        return summary | {
            "partial": self.partial,
            "tested": list(self.tested),
            "recovery": self.recovery,
            "missed": self.missed,
            "mig": self.mig,
            "dci": self.dci and self.dci.model_dump(),
            "similarity": self.similarity and self.similarity.model_dump(),
        }


def compared(
    found: FoundFactors, labels: pd.DataFrame, tested: Sequence[str], kind: TaskKind
) -> FoundFactors:
    """Add the figures that need the images' true `labels`, of which a suite of this `kind` tests some."""
    # Some methods partition only a sample of the images.
    is_partitioned = (found.partitions >= 0).any(0)
    sample = np.flatnonzero(is_partitioned)[:COMPARED_IMAGES]
    partitions = found.partitions[:, sample]
    varying = _varying(labels)
    factors = varying.iloc[sample]
    tested = [factor for factor in varying if factor in tested]
    found = replace(
        found,
        labels=labels,
        ami=pd.DataFrame(ami_table(partitions, factors.to_numpy()), columns=factors.columns),
        tested=tested,
        similarity=_similarity(partitions, factors[tested].to_numpy(), kind) if tested else None,
    )
    if found.codes is None:
        return found
    codes = found.codes[:CODED_IMAGES]
    coded_factors = _varying(labels.iloc[: len(codes)]).to_numpy()
    if coded_factors.size == 0:
        return found
    return replace(found, mig=mig(codes, coded_factors), dci=dci(codes, coded_factors))


def _varying(labels: pd.DataFrame) -> pd.DataFrame:
    """Keep the factors that take two or more values. The others cannot be found."""
    return labels.loc[:, labels[labels >= 0].nunique() > 1]


def _similarity(partitions: np.ndarray, tested: np.ndarray, kind: TaskKind) -> Similarity | None:
    training_tasks = LabelPartitions(partitions, SHOTS + QUERIES, ways=2)
    if not training_tasks:
        return None
    tested_tasks = attribute_partitions(tested, class_size(kind, SHOTS, QUERIES), kind=kind)
    if not tested_tasks:
        return None
    return Similarity(
        coverage=solved_share(tested_tasks, partitions),
        relevance=solved_share(training_tasks, tested.T),
    )


def ami_table(partitions: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Compare labels [partitions, images] with factors [images, factors], leaving out those that are -1."""
    table = np.zeros((len(partitions), factors.shape[1]))
    with track("Comparing with the factors", len(partitions)) as advance:
        for row, partition in zip(table, partitions, strict=True):
            row[:] = [_ami(partition, factor) for factor in factors.T]
            advance(1)
    return table


def _ami(partition: np.ndarray, factor: np.ndarray) -> float:
    from sklearn.metrics import adjusted_mutual_info_score

    has_both = (partition >= 0) & (factor >= 0)
    partition, factor = partition[has_both], factor[has_both]
    # One class says nothing, and nor does a class for each image. scikit-learn may call either a full match.
    if not all(1 < len(np.unique(labels)) < len(labels) for labels in (partition, factor)):
        return 0.0
    return adjusted_mutual_info_score(factor, partition)
