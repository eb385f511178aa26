"""The readers of `celeba` and `lfwa`."""

import csv
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Set
from pathlib import Path

import numpy as np

from ...counter import permutation
from ...errors import InputError
from ...progress import note
from ..entries import SourceFile, existing, file_entry, numbered_lines
from ..labels import Factor, Labels, choose_val
from .base import ARCHIVE, Images, Reader, Reading, bad_line, not_original

_CELEBA_NAME = re.compile(r"(\d{1,6})(?:\.(?:jpe?g|png))?", re.IGNORECASE)
_SEPARATORS = str.maketrans(',;"', "   ")
_Rows = Iterator[tuple[int, list[str]]]  # each line's number and fields


class CelebA(Reader):
    """CelebA's aligned faces, from the official files or Kaggle's."""

    DOWNLOADS = rf"img_align_celeba{ARCHIVE}|list_(attr_celeba|eval_partition)\..*"
    IMAGES = 202_599
    ATTRIBUTES = """
    5_o_Clock_Shadow Arched_Eyebrows Attractive Bags_Under_Eyes Bald Bangs Big_Lips Big_Nose Black_Hair
    Blond_Hair Blurry Brown_Hair Bushy_Eyebrows Chubby Double_Chin Eyeglasses Goatee Gray_Hair Heavy_Makeup
    High_Cheekbones Male Mouth_Slightly_Open Mustache Narrow_Eyes No_Beard Oval_Face Pale_Skin Pointy_Nose
    Receding_Hairline Rosy_Cheeks Sideburns Smiling Straight_Hair Wavy_Hair Wearing_Earrings Wearing_Hat
    Wearing_Lipstick Wearing_Necklace Wearing_Necktie Young
    """.split()  # noqa: SIM905
    FACTORS = tuple(Factor(name, ("no", "yes")) for name in ATTRIBUTES)
    only: Path | None = None  # a list of the images to keep

    def read(self) -> Reading:
        folders: dict[str, Images] = defaultdict(dict)
        what = "CelebA images (img_align_celeba.zip, or a folder of 000001.jpg and so on)"
        for match, entry in self.matching(r"(\d{6})\.jpe?g", what):
            folders[entry.path.rpartition("/")[0]][f"{match[1]}.jpg"] = entry
        # The fullest folder of aligned images. The unaligned ones have the same names.
        images = folders[max(folders, key=lambda path: ("img_align" in path.lower(), len(folders[path])))]
        listed = self._listed(self.only) if self.only else set()
        labels = self.labels(listed & images.keys() if self.only else images.keys())
        if missing := sorted(listed.difference(labels.image_names(np.arange(len(labels.values))))):
            raise InputError(
                f"{self.path} lacks the image or the labels of {len(missing):,} of those in {self.only}, "
                f"such as {missing[0]}. Get a whole copy."
            )
        self.expect(self.IMAGES, "images of CelebA", len(labels.values))
        return self.with_images(labels, images, original=(178, 218), crop=(35, 57, 135, 185))

    def labels(self, kept: Set[str] | None = None) -> Labels:
        """Read the two lists, for all images in them or for those that are `kept`."""
        table = self.first(r"list_attr_celeba\.(txt|csv)(\.gz)?", "list_attr_celeba.txt")
        split_table = self.first(r"list_eval_partition\.(txt|csv)(\.gz)?", "list_eval_partition.txt")
        rows, wanted = _rows(table), [name.lower() for name in self.ATTRIBUTES]
        headers = ([field.lower() for field in fields[-len(wanted) :]] for _, fields in rows)
        if not (header := next((each for each in headers if sorted(each) == sorted(wanted)), None)):
            raise not_original(table, "has no line with the names of CelebA's 40 attributes")
        attributes = self._by_image(table, rows, len(wanted), "01", "40 values of 1 or -1")
        splits = self._by_image(split_table, _rows(split_table), 1, "012", "a split of 0, 1 or 2")

        names = sorted(name for name in attributes if name in splits and (kept is None or name in kept))
        digits = np.frombuffer("".join(attributes[name] for name in names).encode(), np.uint8)
        values = (digits - ord("0")).astype(np.int8).reshape(-1, len(wanted))[:, [*map(header.index, wanted)]]
        in_train = np.array([splits[name] == "0" for name in names], bool)
        train, test = np.flatnonzero(in_train), np.flatnonzero(~in_train)
        return Labels(self.FACTORS, values, train, choose_val(train), test, np.array(names))

    def _by_image(self, table: SourceFile, rows: _Rows, width: int, digits: str, what: str) -> dict[str, str]:
        """Each image's `width` values, as a string of the allowed `digits`. `what` describes them."""
        values: dict[str, str] = {}
        for line, (first, *fields) in rows:
            if not (name := self._name(first)) and not values:
                continue  # a header
            row = "".join(fields).replace("-1", "0") if width > 1 else "".join(fields)
            if not name or len(fields) != width or len(row) != width or row.strip(digits):
                raise bad_line(table, line, f"the name of a CelebA image and {what}")
            if name in values:
                raise not_original(table, f"repeats {name} on line {line:,}")
            values[name] = row
        if len(values) < self.IMAGES:
            self.allow_part(f"{table} lists {len(values):,} of CelebA's {self.IMAGES:,} images")
        return values

    def _name(self, text: str) -> str:
        """The official name of the image that a number or a file name stands for, or "" if there is none."""
        match = _CELEBA_NAME.fullmatch(text)
        return f"{match[1]:0>6}.jpg" if match and 1 <= int(match[1]) <= self.IMAGES else ""

    def _listed(self, path: Path) -> set[str]:
        listed = [(line, field) for line, fields in _rows(file_entry(existing(path))) for field in fields]
        for line, field in listed:
            if not self._name(field):
                raise InputError(
                    f"Line {line:,} of {path} has {field!r}, which is no CelebA image. List numbers from 1 "
                    f"to {self.IMAGES}, or file names such as 000001.jpg; start a comment line with #."
                )
        return {self._name(field) for _, field in listed}


def _rows(entry: SourceFile) -> _Rows:
    for line, text in numbered_lines(entry.read()):
        if not text.startswith("#") and (fields := text.translate(_SEPARATORS).split()):
            yield line, fields


class LFWA(Reader):
    """2,000 LFW faces with Columbia's attribute scores. All are tested: its suite trains on CelebA."""

    DOWNLOADS = rf"lfw([-_](deep)?funneled)?{ARCHIVE}|lfw_attributes\..*"
    LABELLED, TEST = 13_143, 2_000
    _NAMES = """
    Male, Asian, White, Black, Baby, Child, Youth, Middle Aged, Senior, Black Hair, Blond Hair, Brown Hair,
    Bald, No Eyewear, Eyeglasses, Sunglasses, Mustache, Smiling, Frowning, Chubby, Blurry, Harsh Lighting,
    Flash, Soft Lighting, Outdoor, Curly Hair, Wavy Hair, Straight Hair, Receding Hairline, Bangs, Sideburns,
    Fully Visible Forehead, Partially Visible Forehead, Obstructed Forehead, Bushy Eyebrows, Arched Eyebrows,
    Narrow Eyes, Eyes Open, Big Nose, Pointy Nose, Big Lips, Mouth Closed, Mouth Slightly Open,
    Mouth Wide Open, Teeth Not Visible, No Beard, Goatee, Round Jaw, Double Chin, Wearing Hat, Oval Face,
    Square Face, Round Face, Color Photo, Posed Photo, Attractive Man, Attractive Woman, Indian, Gray Hair,
    Bags Under Eyes, Heavy Makeup, Rosy Cheeks, Shiny Skin, Pale Skin, 5 o' Clock Shadow,
    Strong Nose-Mouth Lines, Wearing Lipstick, Flushed Face, High Cheekbones, Brown Eyes, Wearing Earrings,
    Wearing Necktie, Wearing Necklace
    """
    ATTRIBUTES = [name.strip() for name in _NAMES.split(",")]
    FACTORS = tuple(Factor(name, ("no", "yes")) for name in ATTRIBUTES)

    def read(self) -> Reading:
        scores = self._scores(self.first(r"lfw_attributes\.(txt|csv|tsv)(\.gz)?", "lfw_attributes.txt"))
        images, names = self._images(), sorted(scores)
        order = permutation(len(names), "split", "lfwa").tolist()
        if missing := [names[row] for row in order[: self.TEST] if names[row].lower() not in images]:
            self.allow_part(f"{self.path} lacks {len(missing):,} of the test images, such as {missing[0]}")
        test = sorted([row for row in order if names[row].lower() in images][: self.TEST])
        values = (np.array([scores[name] for name in names]) >= 0).astype(np.int8)
        no_rows = np.empty(0, int)
        labels = Labels(self.FACTORS, values, no_rows, no_rows, np.array(test, int), np.array(names))
        tested = {names[row]: images[names[row].lower()] for row in test}
        return self.with_images(labels, tested, original=(250, 250), crop=(50, 50, 200, 200))

    def _scores(self, table: SourceFile) -> dict[str, list[float]]:
        """Each image's scores, by its file name."""
        lines = iter(numbered_lines(table.read()))
        wanted = ["person", "imagenum", *map(str.lower, self.ATTRIBUTES)]
        for _, text in lines:
            delimiter = max("\t,;", key=text.count)
            header = [name.strip('#" ').lower() for name in text.split(delimiter)]
            if set(wanted) <= set(header):
                break
        else:
            raise not_original(table, "has no line with the names of LFW's 73 attributes")
        # The original's header starts with a cell for its `#`, which the rows lack. A saved index is in both.
        columns = [header.index(name) - len(header) for name in wanted]
        widths = len(header), len(header) if header[0] else len(header) - 1
        scores = {}
        for line, text in lines:
            fields = next(csv.reader([text], delimiter=delimiter))
            try:
                person, number, *cells = (fields[column].strip() for column in columns)
                name = f"{person.replace(' ', '_')}_{int(number):04}.jpg"
                row = [float(cell.replace(",", ".")) for cell in cells]
            except (ValueError, IndexError):
                row = [math.nan]
            if len(fields) not in widths or not all(map(math.isfinite, row)):
                raise bad_line(table, line, "a person, a number and 73 scores")
            if name in scores:
                raise not_original(table, f"repeats {name} on line {line:,}")
            scores[name] = row
        if scores and min(map(min, scores.values())) >= 0:  # every 0 would be read as yes
            raise not_original(table, "holds no negative score, so not Columbia's scores")
        if len(scores) < self.LABELLED:
            self.allow_part(f"{table} lists {len(scores):,} of LFW's {self.LABELLED:,} labelled images")
        return scores

    def _images(self) -> Images:
        """The original images if they are there, or else an aligned variant, by their names in lower case."""
        variants: dict[str, Images] = defaultdict(dict)
        what = "LFW images (lfw.tgz, or folders such as Aaron_Eckhart/Aaron_Eckhart_0001.jpg)"
        for match, entry in self.matching(r"([^/]*)/[^/]*/([^/]+_\d{4}\.jpg)", what):
            variant = next((each for each in ("deepfunneled", "funneled") if each in match[1].lower()), "")
            variants[variant].setdefault(match[2].lower(), entry)
        fullest = max(map(len, variants.values()))
        if variant := min(name for name in variants if 2 * len(variants[name]) >= fullest):  # "" comes first
            note(f"These are LFW's {variant} images, and not the suite's own, so their results rank apart.")
            self.is_partial = True
        return variants[variant]
