"""CelebA's aligned faces, from the official files or Kaggle's."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ...errors import InputError
from ..blocks import file_blocks
from ..entries import SourceFile, file_entry, numbered_lines
from ..finder import Files, existing
from ..labels import Factor, Labels, choose_val
from .base import Reading, Request

DOWNLOADS = r"img_align_celeba\.(zip|tar|tar\.gz|tgz)|list_(attr_celeba|eval_partition)\..*"
IMAGES = 202_599
ATTRIBUTES = """
    5_o_Clock_Shadow Arched_Eyebrows Attractive Bags_Under_Eyes Bald Bangs Big_Lips Big_Nose Black_Hair
    Blond_Hair Blurry Brown_Hair Bushy_Eyebrows Chubby Double_Chin Eyeglasses Goatee Gray_Hair Heavy_Makeup
    High_Cheekbones Male Mouth_Slightly_Open Mustache Narrow_Eyes No_Beard Oval_Face Pale_Skin Pointy_Nose
    Receding_Hairline Rosy_Cheeks Sideburns Smiling Straight_Hair Wavy_Hair Wearing_Earrings Wearing_Hat
    Wearing_Lipstick Wearing_Necklace Wearing_Necktie Young
""".split()  # noqa: SIM905
FACTORS = tuple(Factor(name, ("no", "yes")) for name in ATTRIBUTES)
_CROP = (35, 57, 135, 185)
_IMAGE_NAME = re.compile(r"(\d{1,6})(?:\.(?:jpe?g|png))?", re.IGNORECASE)
_SEPARATORS = str.maketrans(',;"', "   ")


def read(files: Files, request: Request) -> Reading:
    tables = _Tables(files)
    images = _images(files)
    numbers = sorted(images.keys() & tables.numbers)
    if request.only:
        numbers = _listed(request.only, set(numbers), files)
    elif len(numbers) < IMAGES:
        if gap := tables.gap():
            request.allow_part(gap)
        request.allow_part(f"{files.path} has {len(numbers):,} of CelebA's {IMAGES:,} images")
    entries = {row: images[number] for row, number in enumerate(numbers)}
    blocks = file_blocks(entries, 128, original=(178, 218), crop=_CROP)
    return Reading(tables.labels(numbers), blocks, 128, partial=len(numbers) < IMAGES)


def whole_labels(files: Files) -> Labels:
    tables = _Tables(files)
    if gap := tables.gap():
        raise InputError(f"{gap}. Get a whole copy.")
    return tables.labels(sorted(tables.numbers))


class _Tables:
    """The attributes and the split of each image number."""

    def __init__(self, files: Files) -> None:
        self.attribute_file = files.first(r"list_attr_celeba\.(txt|csv)(\.gz)?", "list_attr_celeba.txt")
        self.split_file = files.first(r"list_eval_partition\.(txt|csv)(\.gz)?", "list_eval_partition.txt")
        self.columns, self.attributes = _attributes(self.attribute_file)
        self.splits = _by_number(self.split_file, _rows(self.split_file), 1, "012", "a split of 0, 1 or 2")
        self.numbers = self.attributes.keys() & self.splits.keys()

    def gap(self) -> str:
        """What keeps the two lists from being whole, if anything."""
        for entry, rows in ((self.attribute_file, self.attributes), (self.split_file, self.splits)):
            if len(rows) < IMAGES:
                return f"{entry} lists {len(rows):,} of CelebA's {IMAGES:,} images"
        return ""

    def labels(self, numbers: list[int]) -> Labels:
        digits = np.frombuffer("".join(self.attributes[number] for number in numbers).encode(), np.uint8)
        values = (digits - ord("0")).astype(np.int8).reshape(-1, len(ATTRIBUTES))[:, self.columns]
        in_train = np.array([self.splits[number] == "0" for number in numbers], bool)
        train = np.flatnonzero(in_train)
        names = np.array([f"{number:06}.jpg" for number in numbers])
        return Labels(FACTORS, values, train, choose_val(train), np.flatnonzero(~in_train), names)


_Rows = Iterator[tuple[int, list[str]]]


def _rows(entry: SourceFile) -> _Rows:
    for line, text in numbered_lines(entry.read()):
        if not text.startswith("#") and (fields := text.translate(_SEPARATORS).split()):
            yield line, fields


def _attributes(entry: SourceFile) -> tuple[list[int], dict[int, str]]:
    """Where each attribute stands in the file, and each image's values as a string of digits."""
    rows = _rows(entry)
    wanted = [name.lower() for name in ATTRIBUTES]
    for _, fields in rows:
        header = [field.lower() for field in fields[-len(wanted) :]]
        if sorted(header) == sorted(wanted):
            values = _by_number(entry, rows, len(wanted), "01", "40 values of 1 or -1")
            return [header.index(name) for name in wanted], values
    raise InputError(f"{entry} has no line with the names of CelebA's 40 attributes. Get the original file.")


def _by_number(entry: SourceFile, rows: _Rows, width: int, digits: str, expected: str) -> dict[int, str]:
    """Each image's `width` values, as a string of the allowed `digits`. `expected` describes them."""
    values: dict[int, str] = {}
    for line, (name, *fields) in rows:
        number = _number(name)
        row = "".join(fields)
        if number is None and not values:
            continue  # a header
        if width > 1:
            row = row.replace("-1", "0")
        if number is None or len(fields) != width or len(row) != width or row.strip(digits):
            raise InputError(
                f"Line {line:,} of {entry} is not the name of a CelebA image and {expected}. The file is "
                "cut off or changed; get it again."
            )
        if number in values:
            raise InputError(f"Line {line:,} of {entry} repeats {name}. Get the original file.")
        values[number] = row
    return values


def _number(name: str) -> int | None:
    match = _IMAGE_NAME.fullmatch(name)
    return int(match[1]) if match and 1 <= int(match[1]) <= IMAGES else None


def _images(files: Files) -> dict[int, SourceFile]:
    """The fullest folder of aligned images. The unaligned ones have the same names."""
    folders: dict[str, dict[int, SourceFile]] = defaultdict(dict)
    for match, entry in files.matching(r"(\d{6})\.jpe?g"):
        folders[entry.path.rpartition("/")[0]][int(match[1])] = entry
    if not folders:
        raise files.lacks("CelebA images (img_align_celeba.zip, or a folder of 000001.jpg and so on)")
    return folders[max(folders, key=lambda folder: ("img_align" in folder.lower(), len(folders[folder])))]


def _listed(path: Path, present: set[int], files: Files) -> list[int]:
    numbers = set()
    for line, fields in _rows(file_entry(existing(path))):
        for field in fields:
            if (number := _number(field)) is None:
                raise InputError(
                    f"Line {line:,} of {path} has {field!r}, which is no CelebA image. List numbers from 1 "
                    f"to {IMAGES}, or file names such as 000001.jpg; start a comment line with #."
                )
            numbers.add(number)
    if missing := sorted(numbers - present):
        raise InputError(
            f"{files.path} lacks the image or the labels of {len(missing):,} of those in {path}, such as "
            f"{missing[0]:06}.jpg. Get a whole copy."
        )
    return sorted(numbers)
