"""The images that `fewdiv predict` is given: examples by class, and those to label."""

import hashlib
import os
import posixpath
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..data.blocks import parallel_map
from ..data.entries import SourceFile, existing, file_entry, is_archive, is_clutter
from ..data.pictures import resized
from ..data.pixels import UnmappedPixels, pixel_checksums
from ..data.writer import require_space
from ..errors import InputError
from ..files import explain_full_disk
from ..progress import note, track, warn
from .factors import natural_key, natural_order
from .folders import list_folder, note_unread_files
from .images import CHANNELS, IMAGES_SAMPLED_FOR_SIZE, HeldImage, ImageSource, as_picture, natural_size
from .sources import is_path


@dataclass(frozen=True, slots=True, eq=False)
class GivenImage:
    name: str  # its path below the folder that was given, or its place in a list
    source: ImageSource
    class_name: str | None = None  # of an example


@dataclass(frozen=True)
class ReadImages:
    """The images that could be read."""

    places: dict[GivenImage, int]  # in `pixels`
    pixels: UnmappedPixels
    digest: str

    def kept(self, images: Sequence[GivenImage]) -> list[GivenImage]:
        return [image for image in images if image in self.places]

    def places_of(self, images: Sequence[GivenImage]) -> np.ndarray:
        return np.array([self.places[image] for image in images])


def list_examples(examples: Any, stack: ExitStack) -> list[GivenImage]:
    """List a folder or archive of class folders, or a dict from each class to what `list_images` takes."""
    if isinstance(examples, Mapping):
        return _by_name(
            GivenImage(image.name, image.source, str(class_name))
            for class_name, images in examples.items()
            for image in list_images(images, stack, f"examples of {class_name}")
        )
    if not is_path(examples):
        raise InputError(f"Examples are a folder or a dict of classes, not a {type(examples).__name__}.")
    files = _image_files(existing(examples), stack)
    # Not below the path that was given, since an archive often has one folder around everything.
    top = posixpath.commonpath([posixpath.dirname(file.path) for file in files])
    found = []
    for file in files:
        class_name, in_folder, name = posixpath.relpath(file.path, top).partition("/")
        if in_folder:
            found.append(GivenImage(name, file, class_name))
    classes = {image.class_name for image in found}
    if found and os.path.isdir(top):
        for folder in Path(top).iterdir():
            if folder.is_dir() and not is_clutter(folder.name) and folder.name not in classes:
                raise InputError(f"The class folder {folder} has no images. Add some, or remove it.")
    if found and len(found) < len(files):
        note(f"Examples in no class folder are left out: {len(files) - len(found):,}, in {top}")
    return _by_name(found)


def list_images(images: Any, stack: ExitStack, what: str = "images") -> list[GivenImage]:
    """List a folder, an archive or one file; or a sequence of files, arrays or Pillow images."""
    if is_path(images):
        path = existing(images)
        if path.is_file() and not is_archive(file_entry(path)):
            return [GivenImage(path.name, file_entry(path))]
        files = _image_files(path, stack)
        return [GivenImage(posixpath.relpath(file.path, path.as_posix()), file) for file in files]
    if not hasattr(images, "__len__") or isinstance(images, Mapping) or len(images) == 0:
        raise InputError(f"The {what} must be a folder, or a list or an array that is not empty.")
    shape = tuple(getattr(images, "shape", ()))
    if len(shape) == 3 and (shape[0] in CHANNELS or shape[2] in CHANNELS):
        raise InputError(f"The {what}, of shape {shape}, may be one image or several. Give a list of images.")
    images = list(images)
    return [
        GivenImage(os.fspath(image), file_entry(existing(image)))
        if is_path(image)
        else GivenImage(str(place), HeldImage(images, place))
        for place, image in enumerate(images)
    ]


def _image_files(path: Path, stack: ExitStack) -> list[SourceFile]:
    folder = list_folder(path, stack)
    note_unread_files(folder)
    if not folder.images:
        raise InputError(f"{path} holds no images. Give a folder with files such as .jpg or .png.")
    return sorted(folder.images, key=lambda file: natural_key(file.path))


def _by_name(examples: Iterable[GivenImage]) -> list[GivenImage]:
    """Sort examples across their classes, so that their names decide the order that a method sees."""
    return sorted(examples, key=lambda image: natural_key(image.name))


def class_names(examples: Sequence[GivenImage]) -> list[str]:
    """The classes, in the order of their labels."""
    names = natural_order(image.class_name for image in examples if image.class_name is not None)
    if len(names) < 2:
        raise InputError("The examples need two classes or more. Give each class a folder of its own.")
    return names


def size_of(examples: Sequence[GivenImage]) -> int:
    """The side at which `data add` would store images like these."""
    pictures = (_picture(*read) for read in _contents(examples))
    readable = (picture for picture in pictures if isinstance(picture, Image.Image))
    return natural_size(islice(readable, IMAGES_SAMPLED_FOR_SIZE))


def read_images(images: Sequence[GivenImage], size: int, path: Path) -> ReadImages:
    """Decode the images into the file `path`, as `data add` stores them. A bad one is named and left out."""

    def decode(read: tuple[GivenImage, Any]) -> tuple[GivenImage, np.ndarray | Exception]:
        picture = _picture(*read)
        return read[0], picture if isinstance(picture, Exception) else resized(picture, size)

    require_space(path.parent, len(images) * size * size * 3)
    places: dict[GivenImage, int] = {}
    checksums = bytearray()
    with explain_full_disk(path), path.open("wb") as file, track("Reading images", len(images)) as advance:
        for image, pixels in parallel_map(decode, _contents(images)):
            if isinstance(pixels, Exception):
                warn(f"{image.name} is left out. {pixels}")
            else:
                places[image] = len(places)
                file.write(pixels.tobytes())
                checksums += pixel_checksums(pixels[None]).tobytes()
            advance(1)
    digest = hashlib.sha256(checksums).hexdigest()
    return ReadImages(places, UnmappedPixels(path, size, bytes(checksums)), digest)


def _contents(images: Sequence[GivenImage]) -> Iterator[tuple[GivenImage, Any]]:
    """Pair each image with its content, or with the error of reading it."""
    # Going back in an archive would mean inflating it again.
    for image in sorted(images, key=lambda image: image.source.offset):
        try:
            yield image, image.source.read()
        except (InputError, OSError) as error:
            yield image, error


def _picture(image: GivenImage, content: Any) -> Image.Image | Exception:
    try:
        return content if isinstance(content, Exception) else as_picture(content, image.source)
    except (InputError, OSError) as error:
        return error
