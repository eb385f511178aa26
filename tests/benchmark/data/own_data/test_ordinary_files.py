"""Files as cameras, archivers and data frames write them."""

import io
import shutil
import struct
import zipfile
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

import fewdiv
from fewdiv.data.pictures import open_picture
from fewdiv.errors import InputError
from fewdiv.files import DRAFT_PREFIX
from fewdiv.own_data.images import as_picture
from fewdiv.own_data.sharing import export

PICTURE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (4, 8, 3), np.uint8))
LABELS = ["a", "b"] * 30
OPTIONS = {"test_factors": "label", "test_fraction": 0.5}


def saved(kind, **options):
    PICTURE.save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


def exif(*fields, orientation=6):
    fields = [(0x112, 3, 1, bytes([orientation])), *fields]
    packed = b"".join(struct.pack("<HHI4s", *field) for field in fields)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(fields)) + packed + bytes(4)


def jpeg_with(marker, data):
    content = saved("JPEG", exif=exif())
    return content[:2] + struct.pack(">HH", marker, len(data) + 2) + data + content[2:]


def png_with(kind, data, checksum=None):
    content = saved("PNG", exif=exif())
    chunk = (
        struct.pack(">I", len(data)) + kind + data + struct.pack(">I", checksum or zlib.crc32(kind + data))
    )
    return content[:33] + chunk + content[33:]


ODD_METADATA = {
    "unit as text": saved("JPEG", exif=exif((0x128, 2, 2, b"2"))),
    "resolution as text": saved("JPEG", exif=exif((0x11A, 2, 2, b"9"), (0x128, 3, 1, b"\2"))),
    "short profile": jpeg_with(0xFFE2, b"ICC_PROFILE\0"),
    "short Adobe segment": jpeg_with(0xFFEE, b"Adobe"),
    "long text": png_with(b"zTXt", b"history\0\0" + zlib.compress(bytes(2_000_000))),
    "wrong checksum": png_with(b"tEXt", b"author\0me", checksum=1),
}


@pytest.mark.parametrize("name", ODD_METADATA)
def test_an_image_with_odd_metadata_is_read_and_turned(name):
    plain = Image.open(io.BytesIO(saved("PNG" if ODD_METADATA[name][1:4] == b"PNG" else "JPEG")))
    assert np.array_equal(open_picture(ODD_METADATA[name], name), np.rot90(plain, -1))


@pytest.mark.parametrize("kind", ["PNG", "WEBP"])
def test_an_unreadable_exif_block_turns_nothing(kind):
    content = saved(kind, exif=b"Exif\0\0" + bytes(24), lossless=True)
    assert np.array_equal(open_picture(content, kind), PICTURE)
    assert np.array_equal(as_picture(Image.open(io.BytesIO(content)), kind), PICTURE)


@pytest.mark.parametrize("kind", ["JPEG", "TIFF"])
def test_every_orientation_is_as_pillows(kind):
    for orientation in range(1, 9):
        content = saved(kind, exif=exif(orientation=orientation))
        expected = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
        assert np.array_equal(open_picture(content, kind), expected)


def test_a_users_pillow_image_is_turned_and_not_changed():
    given = Image.open(io.BytesIO(saved("PNG", exif=exif())))
    assert np.array_equal(as_picture(given, "given"), np.rot90(PICTURE, -1))
    assert np.array_equal(given, PICTURE)


def test_names_in_a_zip_that_does_not_state_their_encoding(tmp_path, samples, numbered):
    def zip_with(name):
        stand_in = "~" * len(name)  # zipfile would state the encoding of any other
        files = {f"{(stand_in, 'tern')[row % 2]}/{row}.png": numbered.png(row) for row in range(60)}
        path = samples.archive(tmp_path / "birds.zip", files)
        path.write_bytes(path.read_bytes().replace(stand_in.encode(), name))
        return path

    added = fewdiv.add_data("mine", zip_with("möwe".encode()), **OPTIONS)
    assert added.info.factors[0].levels == ("möwe", "tern")
    with pytest.raises(InputError, match=r"birds\.zip has names that are not UTF-8\. Unpack it"):
        fewdiv.add_data("mine", zip_with("möwe".encode("cp437")), **OPTIONS)


@pytest.fixture
def exported(tmp_path, numbered):
    added = fewdiv.add_data("mine", list(map(numbered.array, range(60))), {"label": LABELS}, **OPTIONS)
    export.export_data("mine", tmp_path / "sent/inner")
    return added.info.fingerprint


def test_an_export_is_found_in_an_archive_or_a_folder_deep(exported, tmp_path, home):
    (tmp_path / "sent/note.txt").write_text("Here it is.")
    archives = [
        shutil.make_archive(tmp_path / name, kind, tmp_path / folder)
        for name, kind, folder in (
            ("flat", "zip", "sent/inner"),
            ("deep", "gztar", "sent"),
            ("in/a", "zip", "sent"),
        )
    ]
    for source in (*archives, tmp_path / "in", tmp_path / "sent"):
        assert fewdiv.add_data("mine", dataset=source).info.fingerprint == exported
    assert [path.name for path in home.iterdir()] == ["data"]

    shutil.copytree(tmp_path / "sent/inner", tmp_path / "sent/other")
    with pytest.raises(InputError, match="several exports"):
        fewdiv.add_data("mine", dataset=tmp_path / "sent")
    with zipfile.ZipFile(archives[0], "a") as archive:
        archive.writestr("../../outside.txt", "text")
    with pytest.raises(InputError, match="leads out of its archive"):
        fewdiv.add_data("mine", dataset=archives[0])


def test_an_export_among_images_is_not_taken_for_them(exported, tmp_path, samples, numbered):
    files = {f"{label}/{row}.png": numbered.png(100 + row) for row, label in enumerate(LABELS)}
    fewdiv.add_data("mine", samples.folder(tmp_path / "sent", files), **OPTIONS)
    assert set(numbered.stored()) == set(range(100, 160))


def test_a_killed_export_can_be_repeated(exported, tmp_path):
    shutil.copytree(tmp_path / "sent/inner", tmp_path / f"out/{DRAFT_PREFIX}killed")
    export.export_data("mine", tmp_path / "out")
    assert fewdiv.add_data("mine", dataset=tmp_path / "out").info.fingerprint == exported


def test_data_files_are_read_wherever_they_lie(datasets, tmp_path, numbered):
    def data(start):
        images = [{"bytes": numbered.png(start + row), "path": None} for row in range(60)]
        features = datasets.Features(image=datasets.Image(), label=datasets.Value("string"))
        return datasets.Dataset.from_dict({"image": images, "label": LABELS}, features)

    data(0).to_parquet(tmp_path / "plain/data/train-00000-of-00001.parquet")
    data(0).save_to_disk(tmp_path / "around/saved")
    data(100).to_parquet(tmp_path / "v1/data/train-00000-of-00001.parquet")
    sources = [shutil.copytree(tmp_path / "plain", tmp_path / name) for name in ("v[1]", "v*", "a::b")]
    sources += [shutil.make_archive(tmp_path / name, "zip", tmp_path / name) for name in ("plain", "around")]
    for source in sources:
        added = fewdiv.add_data("mine", dataset=source, **OPTIONS)
        assert set(numbered.stored()) == set(range(60)) and added.info.test_images == 30


@pytest.mark.parametrize("files", ["{}.png", "{:06}.png"])
@pytest.mark.parametrize("ids", ["{}", "{:06}", "{}.0", "{},0", "{}.0.png", "images/{}.00", "{:.18e}"])
def test_ids_find_their_images_however_they_were_written(tmp_path, samples, numbered, files, ids):
    folder = samples.folder(tmp_path / "images", {files.format(n): numbered.png(n) for n in range(980, 1040)})
    fewdiv.add_data(
        "mine", folder, {"id": list(map(ids.format, range(980, 1040))), "label": LABELS}, **OPTIONS
    )
    assert all(label == "ab"[number % 2] for number, (_, label) in numbered.stored().items())


def test_a_row_index_is_not_taken_for_the_ids(tmp_path, samples, numbered):
    folder = samples.folder(tmp_path / "images", {f"{n:03}.png": numbered.png(n) for n in range(60)})
    table = {"index": range(60), "id": np.arange(59.0, -1, -1), "label": LABELS}
    with pytest.raises(InputError, match="--file-column"):
        fewdiv.add_data("mine", folder, table, **OPTIONS)
    fewdiv.add_data("mine", folder, table | {"id": [f"{n:03.0f}" for n in table["id"]]}, **OPTIONS)
    assert all(label == "ba"[number % 2] for number, (_, label) in numbered.stored().items())
