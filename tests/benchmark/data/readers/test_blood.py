"""blood, from made-up files in the true layout."""

import numpy as np
import pytest

from fewdiv.data.catalog import catalog
from fewdiv.data.importer import import_data
from fewdiv.data.readers import Blood
from fewdiv.errors import InputError

HEADER = "img_name,label,cell_size,cell_shape,nucleus_shape,granularity,cytoplasm_vacuole"
ROWS = {
    "train": ["SNE_7.jpg,Neutrophil,big,round,segmented-bilobed,yes,no"],
    "val": [
        "BA_1.jpg,Basophil,small,irregular,irregular,yes,no",
        "MO_5.jpg,Monocyte,big,round,unsegmented-indented,no,yes",
    ],
    "test": [
        "LY_4.jpg,Lymphocyte,small,round,unsegmented-round,no,no",
        "EO_2.jpg,Eosinophil,big,round,unsegmented-band,yes,yes",
        "EO_3.jpg,Eosinophil,big,round,unsegmented-band,yes,yes",
        "MO_6.jpg,Monocyte,big,round,unsegmented-indented,no,yes",
    ],
}
TABLES = {f"pbc_attr_v1_{split}.csv": "\n".join([HEADER, *rows]) for split, rows in ROWS.items()}


@pytest.fixture
def images(samples, monkeypatch):
    """Stripes give the cell type. The two eosinophils are copies, and so are the two monocytes."""
    monkeypatch.setattr(Blood, "IMAGES", 7)
    monkeypatch.setitem(catalog(), "blood", catalog()["blood"].model_copy(update={"fingerprint": None}))
    types = "basophil", "eosinophil", "lymphocyte", "monocyte", "neutrophil"
    files = {"ig/MY_8.jpg": "has no label", "neutrophil/.DS_169665.jpg": "not an image"}
    for row in ROWS["train"] + ROWS["val"] + ROWS["test"]:
        name, label = row.split(",")[:2]
        place = types.index(label.lower())
        files[f"{label.lower()}/{name}"] = samples.striped(np.eye(5)[place], (360 + place, 363), kind="JPEG")
    return {f"PBC_dataset_normal_DIB/{name}": content for name, content in files.items()}


def test_the_makers_split_is_kept_but_copies_are_only_trained_on(images, samples, tmp_path):
    samples.folder(tmp_path / "zipped", TABLES)
    store = import_data("blood", samples.archive(tmp_path / "zipped/PBC_dataset_normal_DIB.zip", images))
    labels = store.labels
    assert (labels.image_names(labels.val), labels.image_names(labels.test)) == (["BA_1.jpg"], ["LY_4.jpg"])
    assert len(labels.train) == 6
    assert labels.values[[0, 1, 6]].tolist() == [[0, 0, 1, 0, 0], [1, 1, 0, 3, 1], [4, 1, 0, 1, 0]]
    assert np.array_equal(samples.stripes(store.images(np.arange(7)), 5).argmax(1), labels.values[:, 0])
    unpacked = import_data("blood", samples.folder(tmp_path / "unpacked", images | TABLES))
    assert unpacked.info.fingerprint == store.info.fingerprint


def test_missing_images_and_cut_tables_are_refused(images, samples, tmp_path):
    folder = samples.folder(tmp_path / "blood", images | TABLES)
    (folder / "PBC_dataset_normal_DIB/neutrophil/SNE_7.jpg").unlink()
    with pytest.raises(InputError, match="6 of the 7 labelled images"):
        import_data("blood", folder)
    assert import_data("blood", folder, partial=True).info.partial
    samples.folder(folder, {"pbc_attr_v1_val.csv": TABLES["pbc_attr_v1_val.csv"][:-8]})
    with pytest.raises(InputError, match=r"Line 3 of .*val\.csv"):
        import_data("blood", folder)
