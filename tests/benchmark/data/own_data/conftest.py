import io

import numpy as np
import pytest
from PIL import Image

from fewdiv.data.store import Store


@pytest.fixture
def datasets(monkeypatch, tmp_path):
    import datasets
    from huggingface_hub import constants

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    return datasets


class Numbered:
    """Images that all differ, and whose first pixel says which one each is."""

    @staticmethod
    def array(number):
        pixels = np.random.default_rng(number).integers(0, 256, (16, 16, 3), np.uint8)
        pixels[0, 0, :2] = divmod(number, 256)
        return pixels

    @classmethod
    def png(cls, number):
        Image.fromarray(cls.array(number)).save(content := io.BytesIO(), "PNG", compress_level=0)
        return content.getvalue()

    @staticmethod
    def stored(name="mine", factor="label"):
        """Each stored image's split and level, by its number."""
        store = Store(name)
        labels = store.labels
        [column] = labels.columns([factor])
        levels = [*labels.factors[column].levels, None]
        found = {}
        for split, rows in (("train", labels.train), ("test", labels.test)):
            for row, (high, low, _) in zip(rows, store.images(rows)[:, 0, 0].tolist(), strict=True):
                found[256 * high + low] = split, levels[labels.values[row, column]]
        return found


@pytest.fixture(scope="session")
def numbered():
    return Numbered
