"""Reading the address of a pretrained model."""

import os
import re
from pathlib import Path

from ...errors import InputError
from ...toolkit.pretrained import ModelAddress

LIBRARIES = ("hf", "timm")
HUB_MODEL = re.compile(r"(?P<name>\w[\w.-]*(/\w[\w.-]*)?)(@(?P<revision>\w[\w./-]*))?", re.ASCII)


def is_backbone_address(text: str) -> bool:
    library, colon, _ = text.partition(":")
    return colon == ":" and library in LIBRARIES


def parse_address(text: str) -> ModelAddress:
    """A folder that exists comes before a Hub id of the same spelling, as in transformers."""
    library, _, place = text.partition(":")
    if library not in LIBRARIES or not place:
        raise InputError(
            f"'{text}' names no model. Write hf:ID, hf:FOLDER or timm:ID, as in hf:facebook/dinov2-small."
        )

    folder = Path(os.path.expanduser(place))
    if library == "hf" and os.path.isdir(folder):
        if not (folder / "config.json").is_file():
            raise InputError(f"{folder} holds no config.json. Name the folder that save_pretrained wrote.")
        return ModelAddress(library, str(folder.resolve()), is_folder=True)

    match = HUB_MODEL.fullmatch(place)
    if match is None and library == "timm":
        raise InputError(f"'{place}' is not the id of a timm model, such as resnet18.a1_in1k.")
    if match is None:
        raise InputError(f"'{place}' is neither a folder nor a Hub id, such as facebook/dinov2-small.")
    return ModelAddress(library, match["name"], match["revision"])
