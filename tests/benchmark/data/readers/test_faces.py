import gzip

import numpy as np
import pytest

from fewdiv.data.importer import import_data, labels_without_images
from fewdiv.data.readers import LFWA, CelebA
from fewdiv.data.store import Store
from fewdiv.errors import InputError
from fewdiv.tasks.suites import declared_suites

COUNT = 20
ATTRIBUTES = np.random.default_rng(0).integers(0, 2, (COUNT, 40))
SPLITS = [0] * 14 + [1] * 3 + [2] * 3
NAMES = [f"{number:06}.jpg" for number in range(1, COUNT + 1)]
ROWS = [[name, *(f"{2 * bit - 1:2}" for bit in bits)] for name, bits in zip(NAMES, ATTRIBUTES, strict=True)]
TABLES = {
    "list_attr_celeba.txt": "\r\n".join(
        [str(COUNT), " ".join(CelebA.ATTRIBUTES) + " ", *map(" ".join, ROWS), ""]
    ),
    "list_eval_partition.txt": "".join(f"{n} {s}\r\n" for n, s in zip(NAMES, SPLITS, strict=True)),
}


@pytest.fixture(autouse=True)
def small_sets(monkeypatch):
    monkeypatch.setattr(CelebA, "IMAGES", COUNT)
    monkeypatch.setattr(LFWA, "LABELLED", 12)
    monkeypatch.setattr(LFWA, "TEST", 8)


@pytest.fixture(scope="module")
def faces(samples):
    return {
        f"img_align_celeba/{name}": samples.striped(bits, (178, 218), (35, 57, 135, 185), "JPEG")
        for name, bits in zip(NAMES, ATTRIBUTES, strict=True)
    }


@pytest.fixture
def official(tmp_path, samples, faces):
    return samples.folder(tmp_path / "official", faces | TABLES)


def test_celeba_images_show_their_attributes(official, samples):
    store = import_data("celeba", official)
    assert np.array_equal(store.labels.values, ATTRIBUTES)
    assert np.array_equal(samples.stripes(store.images(np.arange(COUNT)), 40), ATTRIBUTES)
    assert store.labels.test.tolist() == list(range(14, 20))
    assert store.labels.names.tolist() == NAMES
    assert not store.info.partial
    assert labels_without_images("celeba", official).digest() == store.info.labels_digest


def test_every_celeba_layout_has_one_fingerprint(official, tmp_path, samples, faces):
    header = ["image_id", *CelebA.ATTRIBUTES]
    kaggle = {
        # Rows and columns in another order: both are joined by name.
        "list_attr_celeba.csv": "\n".join(
            ",".join(cell.strip() for cell in [row[0], *row[:0:-1]]) for row in [header, *ROWS[::-1]]
        ),
        "list_eval_partition.csv": "\ufeffimage_id,partition\n"
        + TABLES["list_eval_partition.txt"].replace(" ", ","),
        **{f"img_align_celeba/{name}": content for name, content in faces.items()},
    }
    resaved = {
        f"Anno/{name}.gz": gzip.compress(text.replace("\r", "").encode()) for name, text in TABLES.items()
    }
    unaligned = {f"img_celeba/{name}": samples.striped([1], (30, 30), kind="JPEG") for name in NAMES}
    zipped = samples.archive(
        tmp_path / "root/celeba/img_align_celeba.zip", faces | {"__MACOSX/._000001.jpg": "x"}
    )
    samples.folder(zipped.parent, TABLES | unaligned)
    layouts = [
        official / "img_align_celeba",
        zipped,
        tmp_path / "root",
        samples.archive(tmp_path / "drive/all.zip", TABLES | {f"Img/{zipped.name}": zipped.read_bytes()}),
        samples.archive(tmp_path / "kaggle/archive.zip", kaggle),
        samples.folder(tmp_path / "resaved", faces | resaved),
    ]
    expected = import_data("celeba", official).info.fingerprint
    assert [import_data("celeba", path).info.fingerprint for path in layouts] == [expected] * len(layouts)


def test_a_part_is_marked_and_a_list_gives_the_same_part(official, tmp_path, samples):
    kept = [2, 3, 5, 7, 11, 13, 17, 19]
    (tmp_path / "list.txt").write_text("# primes\n000002.jpg\n" + "\r\n".join(map(str, kept[:0:-1])))
    listed = import_data("celeba", official, partial=True, only=tmp_path / "list.txt").info
    for number in set(range(1, COUNT + 1)) - set(kept):
        (official / f"img_align_celeba/{number:06}.jpg").unlink()
    with pytest.raises(InputError, match=r"has 8 of the 20 images of CelebA.*--partial"):
        import_data("celeba", official)
    store = import_data("celeba", official, partial=True)
    assert store.info.partial
    assert store.info.fingerprint == listed.fingerprint
    assert np.array_equal(samples.stripes(store.images(np.arange(8)), 40), store.labels.values)
    for text, message in (("4", r"such as 000004\.jpg"), ("2\nfour", "Line 2 of"), ("2", "no test images")):
        (tmp_path / "list.txt").write_text(text)
        with pytest.raises(InputError, match=message):
            import_data("celeba", official, only=tmp_path / "list.txt")


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("list_attr_celeba.txt", lambda _: b"<!DOCTYPE html><title>Quota</title>", "is a web page"),
        ("list_attr_celeba.txt", lambda _: b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        ("list_attr_celeba.txt", lambda content: content[:-30], "Line 22 .* cut off"),
        ("list_attr_celeba.txt", lambda content: content.replace(b"Bald", b"Bold"), "names of CelebA's 40"),
        ("list_eval_partition.txt", lambda content: content[:-14], "lists 19 of"),
        ("list_eval_partition.txt", lambda content: content + content[:14], "repeats 000001.jpg"),
        ("img_align_celeba/000007.jpg", lambda content: content[:900], "not a readable image"),
        ("img_align_celeba/000007.jpg", lambda _: b"", "is empty"),
    ],
)
def test_bad_celeba_files_are_named_and_the_earlier_import_stays(official, name, change, message):
    before = import_data("celeba", official)
    pixels = before.images(np.arange(COUNT))
    (official / name).write_bytes(change((official / name).read_bytes()))
    with pytest.raises(InputError, match=message) as error:
        import_data("celeba", official)
    assert name in str(error.value)
    assert np.array_equal(Store("celeba").images(np.arange(COUNT)), pixels)
    assert list(before.folder.parent.glob("pixels-*")) == [before.folder]


def test_resized_celeba_and_another_data_set_are_refused(official, samples, home):
    samples.folder(official, {"img_align_celeba/000003.jpg": samples.striped([1], (64, 64), kind="JPEG")})
    with pytest.raises(InputError, match=r"000003\.jpg is 64 × 64"):
        import_data("celeba", official)
    with pytest.raises(InputError, match=r"Found no lfw_attributes\.txt .* right data set"):
        import_data("lfwa", official)
    assert not (home / "data/celeba").exists()


def test_zips_that_cannot_be_read_are_named(tmp_path, samples, faces):
    path = samples.archive(tmp_path / "img_align_celeba.zip", faces)
    whole, deflate64 = path.read_bytes(), bytearray(path.read_bytes())
    deflate64[whole.rindex(b"PK\x01\x02") + 10] = 9
    for content, message in ((whole[:-50], "cut off"), (b"<html>", "web page"), (deflate64, "Unpack it")):
        path.write_bytes(content)
        with pytest.raises(InputError, match=rf"img_align_celeba\.zip .*{message}"):
            import_data("celeba", tmp_path)


SCORES = np.random.default_rng(1).normal(size=(12, 73)).round(4)
SCORES[:, 2] *= np.arange(12) % 2  # a score of zero counts as true
PEOPLE = [(f"First Last{index // 2}", index % 2 + 1) for index in range(12)]
LFW_ROWS = [
    [person, str(number), *map(str, row)] for (person, number), row in zip(PEOPLE, SCORES, strict=True)
]
LFW_HEADER = ["person", "imagenum", *LFWA.ATTRIBUTES]
LFW_TABLE = "# LFW Attribute descriptions v1.2\n" + "\n".join(map("\t".join, [["#", *LFW_HEADER], *LFW_ROWS]))


@pytest.fixture(scope="module")
def lfw(samples):
    images = {"lfw/No_Labels/No_Labels_0001.jpg": samples.striped([0], (250, 250), kind="JPEG")}
    for (person, number), row in zip(PEOPLE, SCORES, strict=True):
        stem = person.replace(" ", "_")
        images[f"lfw/{stem}/{stem}_{number:04}.jpg"] = samples.striped(
            row >= 0, (250, 250), (50, 50, 200, 200), "JPEG"
        )
    return images


def test_lfw_images_show_their_attributes_in_every_layout(tmp_path, samples, lfw):
    archive = samples.archive(tmp_path / "a/lfw.tgz", lfw)
    samples.folder(archive.parent, {"lfw_attributes.txt": LFW_TABLE})
    store = import_data("lfwa", archive)
    test = store.labels.test
    assert (len(test), len(store.labels.train), store.info.partial) == (8, 0, False)
    assert np.array_equal(store.labels.values, SCORES >= 0)
    assert np.array_equal(samples.stripes(store.images(test), 73), store.labels.values[test])
    assert store.labels.columns(declared_suites()["lfwa"].test_factors) == [2, 10, 15, 29, 38, 41, 61, 63]
    resaved = {"lfw_attributes.csv": "\r\n".join(map(",".join, [LFW_HEADER, *LFW_ROWS[::-1]]))}
    assert (
        import_data("lfwa", samples.folder(tmp_path / "b", lfw | resaved)).info.fingerprint
        == store.info.fingerprint
    )


def test_aligned_lfw_is_kept_apart_unless_the_originals_are_there(tmp_path, samples, lfw):
    kaggle = {
        name.replace("lfw/", "lfw-deepfunneled/lfw-deepfunneled/"): image for name, image in lfw.items()
    }
    folder = samples.folder(tmp_path / "lfw", kaggle | {"lfw_attributes.txt": LFW_TABLE})
    assert import_data("lfwa", folder).info.partial
    assert not import_data("lfwa", samples.folder(folder, lfw)).info.partial


def test_lfw_with_gaps(tmp_path, samples, lfw):
    folder = samples.folder(tmp_path / "lfw", dict(list(lfw.items())[:7]) | {"lfw_attributes.txt": LFW_TABLE})
    with pytest.raises(InputError, match=r"lacks \d of the test images"):
        import_data("lfwa", folder)
    assert import_data("lfwa", folder, partial=True).labels.test.tolist() == list(range(6))
    samples.folder(folder, {"lfw_attributes.txt": LFW_TABLE.rpartition("\t")[0]})
    with pytest.raises(InputError, match=r"Line 14 of .*lfw_attributes\.txt"):
        import_data("lfwa", folder, partial=True)


def test_lfw_attributes_saved_as_0_and_1_are_refused(tmp_path, samples, lfw):
    rows = [[*row[:2], *(str(int(float(score) >= 0)) for score in row[2:])] for row in LFW_ROWS]
    table = {"lfw_attributes.csv": "\n".join(map(",".join, [LFW_HEADER, *rows]))}
    with pytest.raises(InputError, match="no negative score"):
        import_data("lfwa", samples.folder(tmp_path / "lfw", lfw | table))
