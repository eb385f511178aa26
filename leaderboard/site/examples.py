"""Example episodes for a suite's page. Only of rendered data: never photographs, so never faces."""

import base64
import io
from typing import NamedTuple

import numpy as np
from PIL import Image

from fewdiv.data import room
from fewdiv.data.catalog import is_available, open_store
from fewdiv.tasks.episodes import suite_episodes
from fewdiv.tasks.suites import Suite

RENDERED = (room.NAME, "shapes3d", "causal3d", "mpi3d")
EXAMPLES = 3
_GAP = 2


class Strip(NamedTuple):
    caption: str
    source: str  # a data URL


def example_episodes(suite: Suite) -> dict[str, list[Strip]]:
    """By task, the support of each class and then the queries. Empty if the data is not here."""
    if suite.data not in RENDERED or not is_available(suite.data):
        return {}
    # Drawing a few images of `room` is quicker than rendering its store.
    store = None if suite.data == room.NAME else open_store(suite.data)
    labels = store.labels if store else room.room_labels()
    episodes = suite_episodes(suite, labels, count=EXAMPLES)
    examples = {}
    for index, record in enumerate(episodes.records()):
        support, classes = episodes.support[index], episodes.support_labels[index]
        parts = {f"Support, class {way}": support[classes == way] for way in range(suite.ways)}
        parts["Five of the queries"] = episodes.query[index, :5]
        examples[record["task"].replace(",", ", ")] = [
            Strip(caption, _data_url(store.images(rows) if store else room.render(labels.values[rows])))
            for caption, rows in parts.items()
        ]
    return examples


def _data_url(images: np.ndarray) -> str:
    spaced = np.pad(images, ((0, 0), (0, 0), (0, _GAP), (0, 0)), constant_values=255)
    png = io.BytesIO()
    Image.fromarray(np.concatenate(list(spaced), axis=1)[:, :-_GAP]).save(png, "PNG")
    return f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
