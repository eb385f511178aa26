"""The challenge's episodes can be solved from the true factors, and from nothing else."""

import itertools
from functools import cache

import numpy as np
import pytest

from fewdiv.data.importer import labels_without_images
from fewdiv.data.labels import Factor, Labels
from fewdiv.tasks.episodes import suite_episodes
from fewdiv.tasks.suites import declared_suites, group_suites

CHALLENGE = [suite.name for suite in group_suites("challenge")]


@cache
def labels_of(data):
    if data != "cards":
        return labels_without_images(data)
    # Its labels come only with its photographs. The deck's 81 cards, 40 times over, stand in for them.
    factors = tuple(Factor.numbered(name, 3) for name in declared_suites()["cards"].test_factors)
    values = np.tile(np.indices((3, 3, 3, 3)).reshape(4, -1).T, (40, 1))
    rows = np.arange(len(values))
    return Labels(factors, values, rows[: 81 * 10], rows[:81], rows[81 * 10 :])


@cache
def episodes_of(name):
    suite = declared_suites()[name]
    return suite_episodes(suite, labels_of(suite.data), count=500)


def reason(kind, support, labels, query):
    """Vote among the rules that fit the support, given every factor of its images and of the queries'."""
    votes = np.zeros((len(query), 2))
    for label in (0, 1):
        inside, outside = support[labels == label], support[labels != label]
        shared = np.flatnonzero((inside == inside[0]).all(axis=0))
        for factors in map(list, itertools.combinations(shared, 1 if kind == "single" else 2)):
            matches_outside = (outside[:, factors] == inside[0, factors]).sum(axis=1)
            matches = (query[:, factors] == inside[0, factors]).sum(axis=1)
            if (matches_outside == len(factors) - 1).all():
                votes[:, label] += matches == len(factors)
                votes[:, 1 - label] += matches == len(factors) - 1
    return votes.argmax(axis=1)


def reasoner_accuracy(episodes):
    values = episodes.labels.values
    parts = zip(episodes.support, episodes.support_labels, episodes.query, strict=True)
    kind = episodes.key.task_kind
    predicted = [reason(kind, values[support], labels, values[query]) for support, labels, query in parts]
    return 100 * np.mean(predicted == episodes.query_labels)


@pytest.mark.parametrize("name", CHALLENGE)
def test_a_reasoner_that_sees_the_true_factors_solves_them(name):
    assert reasoner_accuracy(episodes_of(name)) >= 97


@pytest.mark.parametrize("name", CHALLENGE)
def test_positions_and_label_counts_tell_nothing(name):
    """Least squares learns each query's label from half of the episodes, and is tested on the rest."""
    episodes = episodes_of(name)
    assert (episodes.support_labels.sum(axis=1) == 5).all()
    previous_answers = np.roll(episodes.query_labels, 1, axis=0)
    clues = np.hstack([episodes.support_labels, previous_answers])
    weights, *_ = np.linalg.lstsq(clues[::2], episodes.query_labels[::2], rcond=None)
    accuracy = 100 * np.mean((clues[1::2] @ weights > 0.5) == episodes.query_labels[1::2])
    assert abs(accuracy - 50) < 3.5  # standard errors, of 2,500 guesses


def gain_from_forcing_balance(episodes):
    """In points, for a classifier whose scores are the true labels with noise."""
    truth = episodes.query_labels
    scores = truth + np.random.default_rng(0).normal(0, 0.4, (20, *truth.shape))
    balanced = scores > np.median(scores, axis=-1, keepdims=True)
    return 100 * (np.mean(balanced == truth) - np.mean((scores > 0.5) == truth))


@pytest.mark.parametrize("name", CHALLENGE)
def test_forcing_balanced_predictions_gains_nothing(name):
    assert gain_from_forcing_balance(episodes_of(name)) < 0


def test_forcing_balanced_predictions_does_gain_on_the_published_kind():
    assert gain_from_forcing_balance(episodes_of("room-object")) > 1


@pytest.mark.parametrize("name", CHALLENGE)
def test_no_image_is_trained_on_or_is_twice_in_an_episode(name):
    episodes = episodes_of(name)
    rows = np.sort(np.hstack([episodes.support, episodes.query]), axis=1)
    assert not np.isin(rows, episodes.labels.train).any() and np.diff(rows, axis=1).all()
