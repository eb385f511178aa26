"""Putting episodes to an `EpisodeMethod`, call by call."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import NamedTuple, cast

import numpy as np
import torch

from ...cache.seeding import keeping_generators, reseed
from ...contract.faults import blaming
from ...devices.transfer import to_device
from ...methods.episode_method import EpisodeMethod
from ...progress import note, track
from ..fit.fitting import Fit
from .features import Pixels
from .journal import Answers

# An episode, and some of its queries.
Call = tuple[int, slice]


class Asked(NamedTuple):
    """What is put to a method. Each array has a row for each episode."""

    support: np.ndarray
    support_labels: np.ndarray
    query: np.ndarray


def calls_left(method: EpisodeMethod, answers: Answers, calls: Sequence[slice] = ()) -> list[Call]:
    episodes, queries = answers.classes.shape
    calls = calls or method.calls(queries)
    return [(episode, call) for episode in range(episodes) for call in calls if answers.lacks(episode, call)]


def answer_episodes(
    fit: Fit, pixels: Pixels, episodes: Asked, answers: Answers, title: str, calls: Sequence[slice] = ()
) -> None:
    """Ask for whatever `answers` lacks. `calls` may share out the queries in place of the method."""
    setup, method = fit.setup, cast(EpisodeMethod, fit.method)
    name, device = setup.source.name, setup.device
    calls = calls or method.calls(episodes.query.shape[1])
    left = calls_left(method, answers, calls)
    total = len(episodes.query) * len(calls)
    lock = threading.Lock()  # only the method itself runs in several threads at once

    def ask(call: Call) -> None:
        episode, places = call
        with lock:
            support = fit.inputs(pixels(episodes.support[episode]))
            query = fit.inputs(pixels(episodes.query[episode, places]))
            labels = to_device(episodes.support_labels[episode].copy(), device)
            # So that a call draws the same whether or not those before it came from the journal.
            reseed(device, setup.seed, "answer", episode, places.start)
        with blaming(name, "answer"), torch.enable_grad():
            replies = method.replies(support, labels, query)
        classes = [reply.label for reply in replies]
        texts = [reply.text for reply in replies]
        with lock:
            answers.add(episode, places.start, classes, texts if any(texts) else ())
            advance(1)

    with keeping_generators(device), track(title, total, total - len(left)) as advance:
        if method.concurrency <= 1:  # in the caller's own thread, which some libraries insist on
            for call in left:
                ask(call)
        else:
            _in_threads(ask, left, method.concurrency)


def _in_threads(ask: Callable[[Call], None], calls: list[Call], threads: int) -> None:
    """After an error or Ctrl-C no call starts, but those under way are waited for, as they are paid for."""
    pool = ThreadPoolExecutor(threads)
    try:
        for finished in as_completed([pool.submit(ask, call) for call in calls]):
            finished.result()
    except BaseException:
        pool.shutdown(wait=False, cancel_futures=True)
        note("Waiting for the answers that are under way")
        raise
    finally:
        pool.shutdown()
