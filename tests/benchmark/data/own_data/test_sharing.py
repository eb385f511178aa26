import errno
import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import REPOSITORY
from toy import make_toy
from typer.testing import CliRunner

import fewdiv
from fewdiv.cli.data import app
from fewdiv.data.labels import Factor, Labels
from fewdiv.data.store import Store, is_own
from fewdiv.data.writer import write_store
from fewdiv.errors import InputError, NewerFormat, RunError
from fewdiv.own_data.sharing import export
from fewdiv.own_data.sharing.export import export_data
from fewdiv.tasks.episodes import suite_episodes
from fewdiv.tasks.suites import declared_suites, get_suite

ODD_LEVEL = "<b>x|y</b>"
TEST_FILE = "data/test-00000-of-00001.parquet"


@pytest.fixture
def move_house(monkeypatch, tmp_path):
    return lambda: monkeypatch.setenv("FEWDIV_HOME", str(tmp_path / "colleague"))


@pytest.fixture
def out(tmp_path, samples, numbered):
    """An export of a set with file names, a missing label, a dropped copy and awkward factor names."""
    files = {f"{number}.png": numbered.png(number % 99) for number in range(100)}
    labels = {"file": list(files), "image": ["a", ODD_LEVEL] * 50, "tags.row": [None] + ["u", "v", "w"] * 33}
    options = {"test_fraction": 0.4, "drop_duplicates": True, "kind": "faces"}
    fewdiv.add_data(
        "mine", samples.folder(tmp_path / "images", files), labels, test_factors="image", **options
    )
    export_data("mine", tmp_path / "out", terms="CC BY 4.0, by *us*")
    return tmp_path / "out"


def identity(name="mine"):
    store = Store(name)
    episodes = suite_episodes(get_suite(name), store.labels, count=20)
    return store.info.fingerprint, store.info.kind, episodes.sha256, store.images(episodes.query).tobytes()


def test_an_export_restores_the_suite_in_another_home(out, move_house, tmp_path, capsys):
    expected = identity()
    move_house()
    capsys.readouterr()
    assert CliRunner().invoke(app, ["add", "mine", "--dataset", str(out)]).exit_code == 0
    assert identity() == expected
    assert CliRunner().invoke(app, ["export", "mine-single", "--out", str(tmp_path / "again")]).exit_code == 0
    for name in ("fewdiv.json", "README.md"):  # the terms travel on
        assert (tmp_path / "again" / name).read_bytes() == (out / name).read_bytes()
    assert fewdiv.add_data("other", out, test_factors="Image").info.fingerprint == expected[0]
    assert "add it as mine to compare results" in capsys.readouterr().err


def test_a_set_of_the_first_release_is_restored(home, move_house, tmp_path):
    shutil.copytree(REPOSITORY / "tests/released/formats-1/home/data", home / "data")
    expected = identity("tints")
    export_data("tints", tmp_path / "out")
    move_house()
    fewdiv.add_data("tints", dataset=tmp_path / "out")
    assert identity("tints") == expected
    assert expected[0].startswith("a087fa12c85cdeb9")


def test_a_suite_whose_name_fewdiv_has_taken_since_is_restored_under_it(move_house, tmp_path):
    make_toy("cards")
    expected = identity("cards")
    export_data("cards", tmp_path / "out")
    move_house()
    with pytest.raises(InputError, match="one of fewdiv's"):
        fewdiv.add_data("sprites", dataset=tmp_path / "out")
    fewdiv.add_data("cards", dataset=tmp_path / "out")
    assert identity("cards") == expected
    make_toy("cards", test_factors=())
    with pytest.raises(InputError, match="one of fewdiv's"):
        fewdiv.add_data("cards", dataset=tmp_path / "out")


def test_plain_load_dataset_reads_an_export(out, datasets):
    store = Store("mine")
    loaded = datasets.load_dataset(str(out))
    assert loaded["validation"]["row"] == store.labels.val.tolist()
    assert sum(loaded.num_rows.values()) == 99
    example = loaded["test"][3]
    assert np.array_equal(example["image_"], store.images(store.labels.test[3:4])[0])
    level = loaded["test"].features["image"].int2str(example["image"])
    assert level == ("a", ODD_LEVEL)[int(example["file"].removesuffix(".png")) % 2]
    card = (out / "README.md").read_text(encoding="utf-8")
    assert r"| image | yes | 2 | \<b\>x\|y\</b\>, a |" in card
    assert f"| test | {len(store.labels.test)} |" in card
    assert card.endswith("CC BY 4.0, by \\*us\\*\n")


def edit_column(column, change):
    def edit(out):
        table = pq.read_table(out / TEST_FILE)
        index = table.column_names.index(column)
        cells = pa.array(change(table[column].to_pylist()), table.schema.field(index).type)
        pq.write_table(table.set_column(index, table.schema.field(index), cells), out / TEST_FILE)

    return edit


def edit_manifest(**changes):
    def edit(out):
        fields = json.loads((out / "fewdiv.json").read_bytes())
        (out / "fewdiv.json").write_text(json.dumps(fields | changes))

    return edit


def drop_a_row(out):
    pq.write_table(pq.read_table(out / TEST_FILE).slice(1), out / TEST_FILE)


@pytest.mark.parametrize(
    "edit",
    [
        edit_column("image", lambda labels: [1 - labels[0], *labels[1:]]),
        edit_column("image_", lambda images: [images[1], images[0], *images[2:]]),
        edit_column("file", lambda names: ["renamed.png", *names[1:]]),
        edit_manifest(kind="curated"),
        edit_manifest(fingerprint="0" * 64),
        drop_a_row,
    ],
    ids=["label", "pixels", "name", "kind", "fingerprint", "rows"],
)
def test_an_edited_export_does_not_pass_for_the_original(out, datasets, capsys, edit):
    original = Store("mine").info.fingerprint
    edit(out)
    info = fewdiv.add_data("mine", dataset=out).info
    assert info.fingerprint not in (original, "0" * 64)
    assert (info.test_factors, info.terms) == (("image",), "CC BY 4.0, by *us*")
    assert "was edited after its export" in capsys.readouterr().err


def test_options_make_an_export_ordinary_data(out, datasets, capsys):
    original = Store("mine").info
    info = fewdiv.add_data("mine", dataset=out, image_size=20).info
    assert (info.image_size, info.test_images) == (20, original.test_images)
    assert info.fingerprint != original.fingerprint
    assert "These options change the export" in capsys.readouterr().err


def test_damaged_and_newer_exports_are_refused(out):
    (out / TEST_FILE).write_bytes((out / TEST_FILE).read_bytes()[:-20])
    with pytest.raises(InputError, match=r"test-00000-of-00001\.parquet is cut off or damaged"):
        fewdiv.add_data("mine", dataset=out)
    edit_manifest(format=4)(out)
    with pytest.raises(NewerFormat):
        fewdiv.add_data("mine", dataset=out)


def test_an_export_by_its_id(out, move_house, monkeypatch):
    import huggingface_hub

    def download(repository, file, repo_type):
        if repository != "us/mine":
            raise huggingface_hub.errors.LocalEntryNotFoundError("no connection")

    expected = identity()
    move_house()
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda repository, repo_type: str(out))
    fewdiv.add_data("mine", dataset="us/mine")
    assert identity() == expected
    with pytest.raises(RunError, match=r"us/other is no folder here.*no connection"):
        fewdiv.add_data("mine", dataset="us/other")


def test_terms_that_forbid_passing_data_on_are_kept(tmp_path):
    celeba_suite = next(name for name, suite in declared_suites().items() if suite.data == "celeba")
    for name in ("celeba", celeba_suite, f"{celeba_suite}-and", "lfwa", "mini-imagenet"):
        with pytest.raises(InputError, match="do not allow passing it on"):
            export_data(name, tmp_path / "out", terms="anything goes")
    assert not (tmp_path / "out").exists()


def test_a_data_set_of_the_catalog_is_restored_as_that(tmp_path, move_house, numbered):
    [factor] = get_suite("omniglot").test_factors
    rows = np.arange(50)
    labels = Labels((Factor.numbered(factor, 2),), rows[:, None] % 2, rows[:30], rows[:6], rows[30:])
    block = rows, np.stack([numbered.array(row) for row in rows.tolist()]), rows.astype("<u8")
    original = write_store("omniglot", labels, [block], image_size=16, kind="other", partial=True).info
    export_data("omniglot", tmp_path / "out")
    assert "Lake, Salakhutdinov and Tenenbaum" in (tmp_path / "out/README.md").read_text(encoding="utf-8")
    move_house()
    restored = fewdiv.add_data("omniglot", dataset=tmp_path / "out").info
    assert (restored.fingerprint, restored.partial, is_own("omniglot")) == (original.fingerprint, True, False)
    edit_column(factor, lambda labels: labels[::-1])(tmp_path / "out")
    with pytest.raises(InputError, match="not the original files"):
        fewdiv.add_data("omniglot", dataset=tmp_path / "out")
    assert Store("omniglot").info == restored


def test_an_export_overwrites_nothing_and_leaves_no_half(out, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="new or empty folder"):
        export_data("mine", out)
    assert (out / TEST_FILE).exists()

    def full_disk(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(export, "card", full_disk)
    with pytest.raises(RunError, match="No space left"):
        export_data("mine", tmp_path / "second")
    assert list((tmp_path / "second").iterdir()) == []
