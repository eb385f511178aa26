"""Example episodes for a suite's page. Only of rendered data: never photographs, so never faces."""

import base64
import io
from typing import NamedTuple

import numpy as np
from PIL import Image

from fewdiv.data import room
from fewdiv.data.store import Store, info_path
from fewdiv.tasks.episodes import suite_episodes
from fewdiv.tasks.suites import Suite

PICTURED = (room.NAME, "tabletop", "shapes3d", "causal3d", "mpi3d")
EXAMPLES = 3
_GAP = 2


class Strip(NamedTuple):
    caption: str
    source: str  # a data URL


def example_episodes(suite: Suite) -> dict[str, list[Strip]]:
    """By task, the support of each class and then the queries. Empty if the data is not here."""
    if suite.data == room.NAME:
        # Drawing a few images of `room` is quicker than rendering its store.
        store = None
        labels = room.room_labels()
    elif suite.data in PICTURED and info_path(suite.data).exists() and not suite.name_clash():
        store = Store(suite.data)
        labels = store.labels
    else:
        return {}

    def strip(caption: str, rows: np.ndarray) -> Strip:
        images = store.images(rows) if store else room.render(labels.values[rows])
        return Strip(caption, _data_url(images))

    episodes = suite_episodes(suite, labels, count=EXAMPLES)
    examples = {}
    for index, record in enumerate(episodes.records()):
        strips = []
        for label, class_name in enumerate(episodes.class_names(index)):
            rows = episodes.support[index][episodes.support_labels[index] == label]
            strips.append(strip(f"Support: {class_name}", rows))
        strips.append(strip("Five of the queries", episodes.query[index, :5]))
        examples[record["task"].replace(",", ", ")] = strips
    return examples


def _data_url(images: np.ndarray) -> str:
    spaced = np.pad(images, ((0, 0), (0, 0), (0, _GAP), (0, 0)), constant_values=255)
    side_by_side = np.concatenate(list(spaced), axis=1)[:, :-_GAP]
    png = io.BytesIO()
    Image.fromarray(side_by_side).save(png, "PNG")
    return f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
