"""The data sets that fewdiv renders itself, on first use."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ..progress import note
from . import room, tabletop
from .bad_files import DamagedStore
from .labels import Labels
from .store import Store, info_path
from .writer import Block, write_store


@dataclass(frozen=True)
class Renderer:
    labels: Callable[[], Labels]
    blocks: Callable[[Labels], Iterator[Block]]
    images: Callable[[np.ndarray, np.ndarray], np.ndarray]  # of some rows' levels and numbers, with no store
    image_size: int


RENDERED = {
    room.NAME: Renderer(
        room.room_labels, room.room_blocks, lambda values, _: room.render(values), room.IMAGE_SIZE
    ),
    tabletop.NAME: Renderer(
        tabletop.tabletop_labels, tabletop.tabletop_blocks, tabletop.render_rows, tabletop.IMAGE_SIZE
    ),
}


def open_or_render(name: str) -> Store:
    """The store of a rendered set. One that cannot be opened is rendered again."""
    if is_stored := info_path(name).exists():
        try:
            store = Store(name)
            store.labels  # noqa: B018 (reading them checks them)
            return store
        except DamagedStore:
            note(f"The store in {info_path(name).parent} is damaged; rendering it again")
    renderer = RENDERED[name]
    labels = renderer.labels()
    blocks, size, concepts = renderer.blocks(labels), renderer.image_size, len(labels.factors)
    return write_store(
        name, labels, blocks, image_size=size, kind="curated", concepts=concepts, replace=is_stored
    )
