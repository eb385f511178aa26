"""`fewdiv features`."""

import json

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from helpers import run_cli

import fewdiv
from fewdiv.data.catalog import open_store

FLAGS = "--suite", "mine", "--budget", "smoke"


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    images = np.random.default_rng(0).integers(0, 256, (200, 16, 16, 3), dtype=np.uint8)
    labels = {"tint": ["red", "blue"] * 100, "image": ["a", "b", None, "b"] * 50}
    fewdiv.add_data("mine", images, labels, test_factors=["tint"])
    return open_store("mine")


def test_the_file_holds_each_test_images_features_and_labels(store, monkeypatch):
    monkeypatch.setattr("fewdiv.runs.feature_file.IMAGES_AT_ONCE", 7)
    monkeypatch.setattr("fewdiv.runs.features.IMAGES_IN_SHARD", 15)
    assert run_cli("features", "pixel-ridge", *FLAGS, "--out", "new/f.parquet").code == 0
    table, rows = pd.read_parquet("new/f.parquet"), store.labels.test
    assert table.image.tolist() == rows.tolist()
    assert table.tint.tolist() == [["red", "blue"][row % 2] for row in rows]
    assert table.factor_image.isna().tolist() == (rows % 4 == 2).tolist()
    pixels = store.images(rows).transpose(0, 3, 1, 2).reshape(len(rows), -1) / 255
    np.testing.assert_allclose(np.stack(table.features), pixels, atol=1e-6)
    about = json.loads(pq.read_schema("new/f.parquet").metadata[b"fewdiv"])
    assert (about["format"], about["shape"]) == (1, [768])


@pytest.mark.parametrize(
    ("method", "out", "named"), [("fsda", "f.parquet", "no features"), ("facet", ".", "Parquet")]
)
def test_what_cannot_be_written_is_refused(method, out, named):
    code, _, err = run_cli("features", method, *FLAGS, "--out", out)
    assert code == 2
    assert named in err
