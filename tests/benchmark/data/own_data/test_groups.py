"""Suites that are split by group, and those that were added before groups were kept apart."""

import itertools
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import run_cli
from PIL import Image

import fewdiv
from fewdiv.data.store import Store
from fewdiv.errors import InputError
from fewdiv.own_data.sharing.export import export_data
from fewdiv.tasks.episodes import suite_episodes
from fewdiv.tasks.suites import get_suite


def objects(count, views, **kinds):
    """A row for each view of each object. Each of `kinds` lists a level for every object."""
    frame = pd.DataFrame(itertools.product(range(count), range(views)), columns=["object", "view"])
    levels = {name: np.array(listed)[frame.object] for name, listed in kinds.items()}
    return frame.assign(angle=frame.view % 2, **levels).drop(columns="view")


def add(frame, tested="kind", name="mine", **options):
    images = np.random.default_rng(0).integers(0, 256, (len(frame), 4, 4, 3), np.uint8)
    return fewdiv.add_data(name, images, frame, test_factors=tested, **{"split_by": "object"} | options)


def episodes(name="mine", count=50, **shape):
    suite = get_suite(name)
    return suite_episodes(suite, Store(suite.data).labels, count=count, **shape)


def shared(groups, drawn):
    pairs = zip(np.array(groups)[drawn.support], np.array(groups)[drawn.query], strict=True)
    return 100 * np.mean([np.isin(query, support) for support, query in pairs])


def objects_a_level(frame, rows, factor="kind"):
    return frame.iloc[rows].groupby(factor).object.nunique().to_dict()


EIGHTY = objects(80, 12, kind=np.repeat(range(8), 10))


@pytest.mark.parametrize("split", ["test", "val"])
def test_episodes_of_every_kind_are_right_and_share_no_group(split):
    frame = objects(40, 40, kind=np.repeat(range(4), 10))
    add(frame, "kind,angle")
    for name, ways in (("mine", 2), ("mine-single", 2), ("mine-single", 4), ("mine-and", 2)):
        drawn = episodes(name, split=split, ways=ways)
        assert shared(frame.object, drawn) == 0
        assert np.isin([drawn.support[:, 0], drawn.query[:, 0]], drawn.labels.rows(split)).all()
        assert np.array_equal(drawn.query_labels, drawn.key.query_labels(50))
        for index, task in enumerate(drawn.task_names()):
            rows = np.concatenate([drawn.support[index], drawn.query[index]])
            labels = np.concatenate([drawn.support_labels[index], drawn.query_labels[index]])
            classes = task.split(" vs ")
            assert len(set(rows)) == len(rows)
            assert np.bincount(drawn.support_labels[index]).tolist() == [5] * ways
            assert sorted(drawn.class_names(index)) == sorted(classes)
            for row, label in zip(rows, labels, strict=True):
                shown = ",".join(f"{each.name}={frame[each.name][row]}" for each in drawn.task_factors(index))
                assert shown in classes[drawn.labels_by_class[index].tolist().index(label)].split(" or ")


def test_the_episodes_of_a_grouped_suite_never_change():
    add(objects(40, 40, kind=np.repeat(range(4), 10)), "kind,angle")
    hashes = [episodes(name).sha256[:12] for name in ("mine", "mine-single", "mine-and")]
    assert hashes == ["c9d79a310b20", "ac754902610d", "ea4cd8de00be"]


def test_noise_labels_that_follow_the_groups_score_chance():
    random = np.random.default_rng(0)
    frame = objects(120, 10, kind=random.permutation(120) % 8).drop(columns="angle")
    images = random.integers(0, 250, (120, 16, 16, 3))[frame.object] + random.integers(
        0, 6, (1200, 16, 16, 3)
    )
    scores = []
    for shared_groups in (False, True):
        options = {"split_by": "object", "test_fraction": 0.5, "shared_groups": shared_groups}
        fewdiv.add_data("mine", images, frame, test_factors="kind", **options)
        scores += [fewdiv.evaluate("pixel-ridge", "mine", episodes=200)[0].accuracy]
    assert abs(scores[0] - 50) < 5 and scores[1] > 65


def test_groups_that_have_every_level_are_kept_apart_too():
    frame = objects(6, 30)
    add(frame, "angle")
    assert shared(frame.object, episodes()) == shared(frame.object, episodes(split="val")) == 0
    assert "0.0% in mine, 0.0% in mine-single." in run_cli("data", "check", "mine").out


def test_every_level_is_on_every_side_evenly():
    add(EIGHTY)
    labels = Store("mine").labels
    assert sorted(objects_a_level(EIGHTY, labels.test).values()) == [2] * 4 + [3] * 4
    assert list(objects_a_level(EIGHTY, labels.val).values()) == [2] * 8
    sides = np.setdiff1d(labels.train, labels.val), labels.val, labels.test
    assert sum(EIGHTY.object[rows].nunique() for rows in sides) == 80


def test_rare_levels_of_two_factors_are_on_both_sides():
    """A ring of eight objects, in which each level belongs to two neighbours."""
    frame = objects(8, 20, kind=[0, 0, 1, 1, 2, 2, 3, 3], colour=[3, 0, 0, 1, 1, 2, 2, 3])
    add(frame, "kind,colour", shared_groups=True)
    for factor in ("kind", "colour"):
        assert list(objects_a_level(frame, Store("mine").labels.test, factor).values()) == [1] * 4


def test_what_the_groups_do_not_allow_is_said(capsys):
    added = add(objects(23, 12, kind=["cow"] * 10 + ["dog"] * 10 + ["apple"] * 2 + ["horse"]))
    notes = capsys.readouterr().err
    assert "one group in test, and its episodes need two: kind=apple." in notes
    assert "Too few groups have these levels for test to get any: kind=horse." in notes
    assert added.tasks["test"] == 1
    assert set(episodes("mine-single").task_names()) == {"kind=cow vs kind=dog"}
    with pytest.raises(InputError, match="enough groups for 13 shots"):
        episodes(shots=13, queries=11)
    with pytest.raises(InputError, match=r"Too few groups for any task.*--shared-groups"):
        add(objects(4, 20, kind=[0, 0, 1, 1]))


def test_a_split_by_class_tests_unseen_classes(capsys):
    assert add(objects(12, 20), "object").tasks["test"] == 3
    assert "Each level of 'object' lies in one group" in capsys.readouterr().err
    assert len(episodes()) == 50


def test_val_asks_about_the_tested_factors():
    add(EIGHTY)
    assert [factor.name for factor in episodes("mine-single", split="val").factors] == ["kind"]


def test_a_val_with_only_single_tasks_says_so(capsys):
    """Val has two objects of each kind: 8 images at either angle, and 32 over all kinds."""
    add(objects(40, 8, kind=np.repeat(range(4), 10)), "kind,angle")
    assert "`--split val` needs the suite's -single kind" in capsys.readouterr().err
    assert set(episodes("mine-single", split="val").task_names()) == {"angle=0 vs angle=1"}


def test_the_order_of_the_columns_does_not_matter():
    found = set()
    for columns in itertools.permutations(EIGHTY.columns):
        added = add(EIGHTY[list(columns)], [name for name in columns if name != "object"])
        found.add((added.info.fingerprint, episodes("mine-single", 10).sha256))
    assert len(found) == 1


def test_an_export_keeps_its_groups(tmp_path, datasets):
    def identity():
        return Store("mine").info.fingerprint, episodes().sha256, episodes(split="val").sha256

    add(EIGHTY)
    expected = identity()
    export_data("mine", tmp_path / "out")
    fewdiv.add_data("mine", dataset=tmp_path / "out")
    assert identity() == expected
    resized = fewdiv.add_data("mine", dataset=tmp_path / "out", image_size=20)
    assert [factor.name for factor in resized.info.factors] == ["angle", "kind"]
    assert "0.0% in mine," in run_cli("data", "check", "mine").out


# `added_earlier.zip` is what version 0.1.0 made of this table with `--test-factors kind --split-by object`:
# a store, its export, and a result on val. The fingerprints and hashes below are those that it printed.
THINGS = pd.DataFrame(
    [
        (f"thing{thing:02}-{view:02}.png", thing, "ab"[thing % 2], view % 2)
        for thing, view in np.ndindex(40, 12)
    ],
    columns=["file", "object", "kind", "angle"],
)
TEST_HASHES = ["5864250ba4b27d9d", "97e7329e827fe1db"]
VAL_HASHES = ["cfa4b5e4fe3537c2", "bc4683ee4a2720f7"]


@pytest.fixture
def earlier(tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name("added_earlier.zip")) as archive:
        archive.extractall(tmp_path)


def hashes(split):
    return [episodes(name, split=split).sha256[:16] for name in ("things", "things-single")]


def test_an_earlier_suite_and_its_exports_keep_their_episodes(earlier, tmp_path):
    export_data("things", tmp_path / "again")
    for export in (None, "export", "again"):
        if export:
            fewdiv.add_data("things", dataset=tmp_path / export)
        assert Store("things").info.fingerprint.startswith("787fa1fbf36ae52d")
        assert (hashes("test"), hashes("val")) == (TEST_HASHES, VAL_HASHES)


def test_a_grouped_suite_of_format_2_keeps_its_episodes_and_is_written_as_the_newest(tmp_path, home):
    """Version 0.3.0 wrote this store and its export from `THINGS`, and printed these hashes."""
    with zipfile.ZipFile(Path(__file__).with_name("added_in_format_2.zip")) as archive:
        archive.extractall(tmp_path)
    export_data("things", tmp_path / "again")
    for export in (None, "export", "again"):
        if export:
            fewdiv.add_data("things", dataset=tmp_path / export)
        assert Store("things").info.fingerprint.startswith("d115fb78aad6b8e0")
        assert hashes("test") == ["a28723d05493c6e8", "90cb960b11225dd9"]
        assert hashes("val") == ["76bb31712031b0bc", "8937c42d591848ab"]
    for path in (home / "data/things/store.json", tmp_path / "again/fewdiv.json"):
        fields = json.loads(path.read_text())
        assert (fields["format"], fields["val_factors"]) == (3, ["kind"])


def test_a_random_split_is_as_it_was(tmp_path):
    (tmp_path / "images").mkdir()
    for row, file in enumerate(THINGS.file):
        Image.new("RGB", (16, 16), (row % 256, row // 256, 0)).save(tmp_path / "images" / file)
    labels = THINGS[["file", "angle", "kind"]]
    fewdiv.add_data("random", tmp_path / "images", labels, test_factors="kind", test_fraction=0.3)
    assert episodes("random").sha256.startswith("9265670c8c452a4f")
    assert "random does not store groups" in run_cli("data", "check", "random").out


def test_check_counts_the_shared_queries_of_an_earlier_suite(earlier, tmp_path):
    expected = f": {shared(THINGS.object, episodes('things', 1000)):.1f}% in things, "
    printed = run_cli("data", "check", "things").out
    assert "things does not store groups" in printed and "data set-val things tested" in printed
    THINGS.sample(frac=1, random_state=0).to_csv(tmp_path / "labels.csv", index=False)
    named = run_cli("data", "check", "things", "--split-by", "object", "--labels", tmp_path / "labels.csv")
    assert f"going by 'object'{expected}" in named.out
    assert "Give its table as --labels" in run_cli("data", "check", "things", "--split-by", "object").err


def test_val_of_an_earlier_suite_can_ask_about_the_tested_factors(earlier, home):
    (released,) = fewdiv.load_results(home / "results")
    (before,) = fewdiv.evaluate("pixel-ridge", "things-single", split="val", episodes=20)
    stored = {result.path: result.path.read_bytes() for result in (released, before)}
    assert before.episodes_sha256 == released.episodes_sha256

    assert run_cli("data", "set-val", "things", "tested").code == 0
    (after,) = fewdiv.evaluate("pixel-ridge", "things-single", split="val", episodes=20)
    assert (after.factors, after.data_fingerprint) == ([("kind", 2)], released.data_fingerprint)
    assert hashes("test") == TEST_HASHES
    for result in (released, after):
        assert "episodes are confirmed in 1." in run_cli("verify", result.path).out
    assert all(path.read_bytes() == content for path, content in stored.items())

    assert run_cli("data", "set-val", "things", "all").code == 0
    assert hashes("val") == VAL_HASHES
    assert "no data set that you added" in run_cli("data", "set-val", "room", "tested").err
