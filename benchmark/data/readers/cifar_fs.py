"""CIFAR-FS, from `cifar100.zip`: a folder of images a class, and Bertinetto's three lists of classes."""

from ..blocks import file_blocks
from ..entries import SourceFile, numbered_lines
from ..finder import Files
from .base import Reading, Request
from .controls import CLASSES, class_labels, shortfall

DOWNLOADS = r"cifar(100|[-_]?fs)\.(zip|tar|tar\.gz|tgz)"
_SIZE = 32


def read(files: Files, request: Request) -> Reading:
    lists = {
        split: files.first(rf"bertinetto/{split}\.txt", f"splits/bertinetto/{split}.txt") for split in CLASSES
    }
    folders: dict[str, dict[str, SourceFile]] = {}
    for match, entry in files.matching(r"data/([^/]+)/([^/]+\.(png|jpe?g))"):
        folders.setdefault(match[1], {}).setdefault(match[2], entry)
    classes, splits, names = [], [], []
    entries: list[SourceFile] = []
    for split, listing in lists.items():
        for class_name in sorted({text for _, text in numbered_lines(listing.read())}):
            for file_name, entry in sorted(folders.get(class_name, {}).items()):
                classes.append(class_name)
                splits.append(split)
                names.append(f"{class_name}/{file_name}")
                entries.append(entry)
    if not entries:
        raise files.lacks("CIFAR-FS images (cifar100/data/CLASS/)")
    labels = class_labels("class", classes, splits, files.path, names)
    if problem := shortfall(labels):
        request.allow_part(f"{files.path} has {problem}")
    blocks = file_blocks(dict(enumerate(entries)), _SIZE, original=(_SIZE, _SIZE))
    return Reading(labels, blocks, _SIZE, partial=bool(problem))
