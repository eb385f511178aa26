"""`fewdiv.load_suite`: a suite's data for a training loop of your own, and its scoring."""

import hashlib
import itertools
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset, get_worker_info

from ..contract.method import sources
from ..contract.options import MAX_IMAGE_SIZE
from ..contract.training_data import LabelledData, TrainingData, to_images, training_data
from ..data.catalog import open_store
from ..data.labels import Split, parse_split
from ..data.store import Store
from ..errors import InputError, MissingData
from ..identity.inputs import library_versions
from ..methods.handed_in import as_names, checked_name
from ..results.result import Result, score_fields
from ..tasks.drawing import EpisodeKey, draw_episodes
from ..tasks.episodes import Episodes, check_shape, suite_episodes
from ..tasks.partitions import Partitions, attribute_partitions, class_size
from ..tasks.suites import Suite, get_suite
from .given_predictions import given_classes
from .result_files import data_fields, result_path
from .settings import RunSettings

_CPU = torch.device("cpu")


class TrainingImages(Dataset):
    """Each item is an image [3, size, size] in [0, 1], or with labels a pair of image and factors."""

    def __init__(self, data: TrainingData, size: int | None) -> None:
        self._data = data
        self._size = size

    def __len__(self) -> int:
        return len(self._data)

    def __getitem__(self, index: int) -> Tensor | tuple[Tensor, Tensor]:
        image = self._data.images(index, self._size)
        if isinstance(self._data, LabelledData):
            return image, torch.tensor(self._data.factors[index], dtype=torch.long)
        return image


class TrainingEpisodes(IterableDataset):
    """Yields support, its labels, queries and their labels, without end.

    A DataLoader's workers take the episodes in turn, so none is given twice.
    """

    def __init__(self, data: TrainingData, partitions: Partitions, key: EpisodeKey, size: int | None) -> None:
        self._data = data
        self._partitions = partitions
        self._key = key
        self._size = size

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor, Tensor, Tensor]]:
        worker = get_worker_info()
        indices = itertools.count(worker.id, worker.num_workers) if worker else itertools.count()
        for index in indices:
            drawn = draw_episodes(self._partitions, self._key, [index])
            support = self._data.images(drawn.support[0], self._size)
            query = self._data.images(drawn.query[0], self._size)
            yield support, torch.tensor(drawn.support_labels[0]), query, torch.tensor(drawn.query_labels[0])


class ScoredEpisodes(Dataset):
    """Each item is an episode: support [S, 3, size, size], its labels [S], queries [Q, 3, size, size]."""

    def __init__(self, store: Store, episodes: Episodes, size: int | None) -> None:
        self._store = store
        self._size = size
        # Not `episodes` whole, which has the queries' labels.
        self._support = episodes.support
        self._labels = episodes.support_labels
        self._query = episodes.query

    def __len__(self) -> int:
        return len(self._support)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor, Tensor]:
        support = to_images(torch.from_numpy(self._store.images(self._support[index])), self._size)
        query = to_images(torch.from_numpy(self._store.images(self._query[index])), self._size)
        return support, torch.tensor(self._labels[index]), query

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        return (self[index] for index in range(len(self)))


def load_suite(name: str, split: str = "test") -> "LoadedSuite":
    """A suite's training images and episodes as torch Datasets, and `score` for your predictions.

    Args:
        name: one suite, such as "room-object".
        split: where the scored episodes come from. With "val", those are left out of training.

    Example:
        >>> suite = fewdiv.load_suite("room-object")
        >>> loader = torch.utils.data.DataLoader(suite.train(size=32), batch_size=64, shuffle=True)
    """
    suite = get_suite(name)
    if clash := suite.name_clash():
        raise MissingData(f"The suite {suite.name} cannot run: {clash}")
    return LoadedSuite(suite, parse_split(split))


class LoadedSuite:
    """What `load_suite` returns. Images are floats in [0, 1] on the CPU; `size` None is the stored size."""

    def __init__(self, suite: Suite, split: Split) -> None:
        self.suite, self.split = suite, split
        self._train_store = open_store(suite.train_data)
        self._store = open_store(suite.data_for(split))

    @property
    def factors(self) -> dict[str, tuple[str, ...]]:
        """The training images' factors, in the order of their labels, each with its levels."""
        return {factor.name: factor.levels for factor in self._train_store.labels.factors}

    def train(self, size: int | None = None, labels: bool = False) -> TrainingImages:
        """The training images. With `labels`, each comes with its level of each factor, -1 if unknown."""
        data = training_data(self._train_store, self.suite, self.split, _CPU, labels)
        return TrainingImages(data, _checked_size(size))

    def train_episodes(
        self,
        shots: int = 5,
        *,
        queries: int | None = None,
        ways: int | None = None,
        size: int | None = None,
        seed: int = 0,
        factors: Sequence[str] | None = None,
    ) -> TrainingEpisodes:
        """Endless episodes of the suite's kind, from the training images' labels.

        Each is `(support, support_labels, query, query_labels)`. The same seed gives the same episodes.

        Args:
            factors: those that the tasks are about; by default all.
        """
        queries = self.suite.queries if queries is None else queries
        ways = self.suite.ways if ways is None else ways
        check_shape(shots=shots, queries=queries, ways=ways, seed=seed)
        data = training_data(self._train_store, self.suite, self.split, _CPU, labelled=True)
        assert isinstance(data, LabelledData)
        columns = self._train_store.labels.columns(as_names(factors) or list(self.factors))
        key = EpisodeKey("your training", 1, "train", ways, shots, queries, seed, self.suite.task_kind)
        partitions = attribute_partitions(
            data.factors[:, columns],
            class_size(self.suite.task_kind, shots, queries),
            ways=ways,
            levels=[data.levels[column] for column in columns],
            kind=self.suite.task_kind,
        )
        if not partitions:
            raise InputError(
                f"The training images of {self.suite.name} have no {ways}-way task with {shots} shots and "
                f"{queries} queries. Lower those, or name more factors."
            )
        return TrainingEpisodes(data.unlabelled(), partitions, key, _checked_size(size))

    def episodes(
        self, shots: int = 5, seed: int = 0, *, size: int | None = None, episodes: int | None = None
    ) -> ScoredEpisodes:
        """The episodes that `fewdiv eval` scores, each as `(support, labels, query)`.

        Args:
            episodes: only the first so many.
        """
        return ScoredEpisodes(self._store, self._episodes(shots, seed, episodes), _checked_size(size))

    def score(
        self,
        predictions: Any,
        name: str,
        shots: int = 5,
        seed: int = 0,
        *,
        supervised: bool = True,
        transductive: bool = True,
        external_data: str | Sequence[str] = (),
        revision: int = 1,
        budget: str = "quick",
        episodes: int | None = None,
        out: Path | str | None = None,
    ) -> Result:
        """Score your predictions for `self.episodes(shots, seed)`, and store them as a result.

        The benchmark did not see how they were made, so the declarations default to the cautious answer.

        Args:
            predictions: each query's class, [episodes, queries]: a tensor, an array, a list, or the path of a
                .npy, .pt, .json or .csv file.
            name: of the row on your leaderboard.
            supervised: False if no labels were used in training.
            transductive: False if no query's prediction depends on the other queries.
            external_data: any weights or data from elsewhere.
            revision: raise it when your model changes, so that the two never share a row.
            budget: the table that the row stands in.
            episodes: score only the first so many; such a result is never ranked.
            out: the folder for result files.

        Example:
            >>> classes = [predict(*episode) for episode in suite.episodes(shots=5, seed=0)]
            >>> suite.score(classes, name="mine", shots=5, seed=0).accuracy
        """
        settings = RunSettings.parse(budget=budget, split=self.split, episodes=episodes, out=out)
        if not isinstance(revision, int) or revision < 1:
            raise InputError(f"revision must be a whole number from 1, not {revision!r}.")
        scored = self._episodes(shots, seed, episodes)
        classes = given_classes(predictions, scored.query.shape, scored.key.ways)
        result = Result(
            **scored.result_fields(),
            **score_fields(classes, scored.key),
            **data_fields(self._store, self._train_store),
            method=checked_name(name),
            budget=settings.budget,
            supervised=bool(supervised),
            transductive=bool(transductive),
            external_data=sources(external_data, name),
            options={},
            overrides={},
            revision=revision,
            fitted_elsewhere=True,
            handed_in=True,
            precision="unknown",
            code_sha256=hashlib.sha256(b"predictions made elsewhere").hexdigest(),
            versions=library_versions(),
            device="elsewhere",
            threads=0,
            fit_device="elsewhere",
            fit_threads=0,
            fit_seconds=0.0,
            test_seconds=0.0,
            created=datetime.now(UTC),
        )
        return result.save(result_path(settings, result))

    def _episodes(self, shots: int, seed: int, count: int | None) -> Episodes:
        labels = self._store.labels
        return suite_episodes(self.suite, labels, split=self.split, seed=seed, shots=shots, count=count)


def _checked_size(size: int | None) -> int | None:
    if size is not None and not (isinstance(size, int) and 1 <= size <= MAX_IMAGE_SIZE):
        raise InputError(f"size must be a whole number from 1 to {MAX_IMAGE_SIZE:,}, not {size!r}.")
    return size
