"""2,000 LFW faces with Columbia's attribute scores. It has no training images: its suite trains on CelebA."""

import csv
import math
from collections import defaultdict

import numpy as np

from ...counter import permutation
from ...errors import InputError
from ...progress import note
from ..blocks import file_blocks
from ..entries import SourceFile, numbered_lines
from ..finder import Files
from ..labels import Factor, Labels
from .base import Reading, Request

DOWNLOADS = r"lfw([-_](deep)?funneled)?\.(zip|tar|tar\.gz|tgz)|lfw_attributes\..*"
LABELLED, TEST = 13_143, 2_000
ATTRIBUTES = [
    name.strip()
    for name in """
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
    """.split(",")  # noqa: SIM905
]
FACTORS = tuple(Factor(name, ("no", "yes")) for name in ATTRIBUTES)
_CROP = (50, 50, 200, 200)


def read(files: Files, request: Request) -> Reading:
    table = files.first(r"lfw_attributes\.(txt|csv|tsv)(\.gz)?", "lfw_attributes.txt")
    scores = _scores(table)
    variant, images = _images(files)
    if len(scores) < LABELLED:
        request.allow_part(f"{table} lists {len(scores):,} of LFW's {LABELLED:,} labelled images")
    names = sorted(scores)
    order = permutation(len(names), "split", "lfwa").tolist()
    if missing := [names[row] for row in order[:TEST] if names[row].lower() not in images]:
        request.allow_part(f"{files.path} lacks {len(missing):,} of the test images, such as {missing[0]}")
    if variant:
        note(f"These are LFW's {variant} images, not the suite's own: results are marked as on partial data.")
    test = sorted([row for row in order if names[row].lower() in images][:TEST])
    values = (np.array([scores[name] for name in names]) >= 0).astype(np.int8)
    no_rows = np.empty(0, int)
    labels = Labels(FACTORS, values, no_rows, no_rows, np.array(test, int), np.array(names))
    blocks = file_blocks({row: images[names[row].lower()] for row in test}, 128, (250, 250), _CROP)
    whole = len(scores) >= LABELLED and not missing and not variant
    return Reading(labels, blocks, 128, partial=not whole)


def _scores(table: SourceFile) -> dict[str, list[float]]:
    """Each image's scores, by its file name."""
    lines = iter(numbered_lines(table.read()))
    wanted = ["person", "imagenum", *map(str.lower, ATTRIBUTES)]
    for _, text in lines:
        delimiter = max("\t,;", key=text.count)
        header = [name.strip('#" ').lower() for name in text.split(delimiter)]
        if set(wanted) <= set(header):
            break
    else:
        raise InputError(f"{table} has no line with the names of LFW's 73 attributes. Get the original file.")
    # The original's header starts with a cell for its `#`, which the rows lack; a saved index is in both.
    columns = [header.index(name) - len(header) for name in wanted]
    widths = {len(header)}
    if not header[0]:
        widths.add(len(header) - 1)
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
            raise InputError(
                f"Line {line:,} of {table} is not a person, a number and 73 scores. The file is cut off or "
                "changed; get it again."
            )
        if name in scores:
            raise InputError(f"Line {line:,} of {table} repeats {name}. Get the original file.")
        scores[name] = row
    if scores and min(map(min, scores.values())) >= 0:  # every 0 would be read as yes
        raise InputError(f"{table} holds no negative score, so not Columbia's scores. Get the original file.")
    return scores


def _images(files: Files) -> tuple[str, dict[str, SourceFile]]:
    """The original images if they are there, or else an aligned variant and its name."""
    variants: dict[str, dict[str, SourceFile]] = defaultdict(dict)
    for match, entry in files.matching(r"([^/]*)/[^/]*/([^/]+_\d{4}\.jpg)"):
        variant = next((each for each in ("deepfunneled", "funneled") if each in match[1].lower()), "")
        variants[variant].setdefault(match[2].lower(), entry)
    if not variants:
        raise files.lacks("LFW images (lfw.tgz, or folders such as Aaron_Eckhart/Aaron_Eckhart_0001.jpg)")
    fullest = max(map(len, variants.values()))
    variant = min(name for name, images in variants.items() if 2 * len(images) >= fullest)  # "" comes first
    return variant, variants[variant]
