"""Episodes, fixed by their key and the labels alone. A change here changes released suites."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import astuple, dataclass
from functools import cached_property

import numpy as np

from ..counter import distinct, draws, permutation
from ..data.labels import Factor, Labels, Split
from ..errors import InputError
from .partitions import PairPartitions, Partitions, factor_partitions, pair_tasks
from .suites import Suite

VAL_VERSION = 1


@dataclass(frozen=True)
class EpisodeKey:
    name: str
    version: int
    split: str
    ways: int
    shots: int
    queries: int
    seed: int

    @classmethod
    def of(
        cls, suite: str, version: int, train_data: str, split: Split, *shape_and_seed: int
    ) -> "EpisodeKey":
        """A suite's key for ways, shots, queries and seed. Suites on one training set share `val`."""
        name, version = (suite, version) if split == "test" else (train_data, VAL_VERSION)
        return cls(name, version, split, *shape_and_seed)

    def query_labels(self, episodes: int) -> np.ndarray:
        """[episodes, ways * queries]. They need no data, so a result can be rescored anywhere."""
        return np.stack([_order(self, index, "query") // self.queries for index in range(episodes)])


def _order(key: EpisodeKey, index: int, part: str) -> np.ndarray:
    each = key.shots if part == "support" else key.queries
    return permutation(key.ways * each, *astuple(key), index, part)


@dataclass(frozen=True, eq=False)
class Draw:
    """Episodes as arrays of image indices and labels, one row an episode."""

    partition: np.ndarray
    support: np.ndarray
    support_labels: np.ndarray
    query: np.ndarray
    query_labels: np.ndarray


def draw_episodes(partitions: Partitions, key: EpisodeKey, indices: Iterable[int]) -> Draw:
    """For each index: a partition, `ways` of its classes in random order, and distinct images of each."""
    ways, shots, each = key.ways, key.shots, key.shots + key.queries
    episodes = []
    for index in indices:
        numbers = draws(1 + ways + ways * each, *astuple(key), index, "images").tolist()
        partition = numbers[0] % len(partitions)
        chosen = np.empty((ways, each), np.int64)
        for way, label in enumerate(distinct(partitions.classes(partition), numbers[1 : 1 + ways])):
            members, start = partitions.members(partition, label), 1 + ways + way * each
            chosen[way] = members[distinct(len(members), numbers[start : start + each])]
        first, second = _order(key, index, "support"), _order(key, index, "query")
        support, query = chosen[:, :shots].ravel()[first], chosen[:, shots:].ravel()[second]
        episodes.append((partition, support, first // shots, query, second // key.queries))
    return Draw(*(np.array(column) for column in zip(*episodes, strict=True)))


@dataclass(frozen=True, eq=False)
class Episodes:
    """A suite's episodes. `support` and `query` hold rows of `labels`; `tasks` holds task codes."""

    key: EpisodeKey
    labels: Labels
    factors: tuple[Factor, ...]
    tasks: np.ndarray
    support: np.ndarray
    support_labels: np.ndarray
    query: np.ndarray
    query_labels: np.ndarray

    def __len__(self) -> int:
        return len(self.tasks)

    @property
    def factor_sizes(self) -> list[tuple[str, int]]:
        """Each factor's name and number of levels, which give the task codes their meaning."""
        return [(factor.name, len(factor.levels)) for factor in self.factors]

    def records(self) -> list[dict]:
        """Each episode in plain values, with images named by file name or else by row."""
        columns = {
            "task": self._task_names(),
            "support": self.labels.image_names(self.support),
            "support_labels": self.support_labels.tolist(),
            "query": self.labels.image_names(self.query),
            "query_labels": self.query_labels.tolist(),
        }
        return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]

    @cached_property
    def sha256(self) -> str:
        """The hash of `records()` as JSON with sorted keys and no spaces."""
        return hashlib.sha256(
            json.dumps(self.records(), sort_keys=True, separators=(",", ":")).encode()
        ).hexdigest()

    def _task_names(self) -> list[str]:
        if len(self.factors) == 1:
            return [self.factors[0].name] * len(self)
        tasks = list(pair_tasks([len(factor.levels) for factor in self.factors], self.key.ways))
        names = []
        for i, j, a, b in (tasks[code] for code in self.tasks):
            first, second = self.factors[i], self.factors[j]
            names.append(
                " vs ".join(
                    f"{first.name}={first.levels[a + k]},"
                    f"{second.name}={second.levels[(b + k) % len(second.levels)]}"
                    for k in range(self.key.ways)
                )
            )
        return names


def _task_factors(suite: Suite, labels: Labels, split: Split) -> tuple[Factor, ...]:
    """`val` uses all of them, so that it does not tell which are tested."""
    if split == "val":
        return labels.factors
    return tuple(labels.factors[column] for column in labels.columns(suite.test_factors))


def suite_partitions(suite: Suite, labels: Labels, split: Split, min_size: int, ways: int) -> Partitions:
    """What a suite's episodes are drawn from. Images go by their place in the split."""
    names = [factor.name for factor in _task_factors(suite, labels, split)]
    return factor_partitions(labels, labels.rows(split), names, min_size, ways)


def suite_episodes(
    suite: Suite,
    labels: Labels,
    *,
    split: Split = "test",
    seed: int = 0,
    shots: int = 5,
    ways: int | None = None,
    queries: int | None = None,
    count: int | None = None,
) -> Episodes:
    """The first `count` episodes of a suite. `labels` are those of `suite.data_for(split)`."""
    ways, queries, count = (
        default if given is None else given
        for given, default in ((ways, suite.ways), (queries, suite.queries), (count, suite.episodes))
    )
    check_shape(ways=ways, shots=shots, queries=queries, episodes=count, seed=seed)
    factors, rows = _task_factors(suite, labels, split), labels.rows(split)
    partitions = suite_partitions(suite, labels, split, shots + queries, ways)
    if not partitions:
        raise _no_tasks(suite, labels, split, ways, shots, queries)
    key = EpisodeKey.of(suite.name, suite.version, suite.train_data, split, ways, shots, queries, seed)
    drawn = draw_episodes(partitions, key, range(count))
    codes = np.array(partitions.codes if isinstance(partitions, PairPartitions) else [0])
    support, query = rows[drawn.support], rows[drawn.query]
    return Episodes(
        key, labels, factors, codes[drawn.partition], support, drawn.support_labels, query, drawn.query_labels
    )


LIMITS = {
    "ways": (2, 1_000),
    "shots": (1, 10_000),
    "queries": (1, 1_000),
    "episodes": (1, 100_000),
    "seed": (0, 2**31 - 1),
}


def check_shape(**values: int) -> None:
    for name, value in values.items():
        low, high = LIMITS[name]
        if not isinstance(value, int | np.integer) or not low <= value <= high:
            raise InputError(f"{name} must be a whole number from {low} to {high:,}, not {value!r}.")


def _no_tasks(suite: Suite, labels: Labels, split: Split, ways: int, shots: int, queries: int) -> InputError:
    every = suite_partitions(suite, labels, split, 1, ways)
    sizes = (sorted(len(every.members(p, c)) for c in range(every.classes(p))) for p in range(len(every)))
    most = max((each[-ways] for each in sizes), default=0)
    if not most:
        return InputError(f"The {split} split of {suite.name} has no task with {ways} classes. Lower --ways.")
    return InputError(
        f"{shots} shots and {queries} queries need {shots + queries} images a class, but the largest "
        f"{ways}-way task in the {split} split of {suite.name} has {most}. Lower --shots or --queries."
    )
