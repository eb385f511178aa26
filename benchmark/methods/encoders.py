"""The encoder that an option names, for a method that builds on another's features."""

from typing import Any

import torch

from ..contract.faults import blaming
from ..contract.method import Method
from ..errors import InputError
from ..identity.fingerprint import Fingerprint
from ..identity.reads import files_named, note_reads
from .address import Address
from .feature_method import FeatureMethod
from .handed_in import as_names, encoder_class
from .loaded import load_code
from .registry import find_method
from .submission import MANIFEST, shipped_folder


def build_encoder(name: str, budget: str = "quick", device: torch.device | str = "cpu") -> FeatureMethod:
    """Make an unfitted encoder, with the options of its preset at `budget`.

    Args:
        name: a submission, "hf:ID" or "FILE.py:NAME". The last is a `FeatureMethod`, or else a module or
            function from images in [0, 1] to features, which may have the attribute `external_data`.
        budget: "smoke", "quick", "long" or "paper".
        device: where it is given its images.

    Example:
        >>> build_encoder("pixel-ridge").embed(torch.rand(4, 3, 16, 16)).shape
        torch.Size([4, 768])
    """
    source = find_method(_method_class(load_code(name), name) if Address.parse(name).kind == "file" else name)
    note_reads(source.reads)
    if source.folder and source.folder.parent != shipped_folder():
        note_reads(files_named([source.folder / MANIFEST, *source.own_files]))
    encoder = source.build(source.options(budget), device)
    if not isinstance(encoder, FeatureMethod):
        raise InputError(f"{name} is no encoder. Make it a subclass of fewdiv.FeatureMethod, with `embed`.")
    return encoder


def _method_class(code: Any, name: str) -> type[Method]:
    if isinstance(code, type) and issubclass(code, Method):
        return code
    if isinstance(code, type):
        with blaming(name, "__init__()"):
            code = code()
    if not callable(code):
        raise InputError(f"{name} is no encoder. Name a FeatureMethod, a module, or a function of images.")
    # Nothing fits such code, so its dropout and batch norm must be those of a finished network.
    for module in Fingerprint(code).instances(torch.nn.Module):
        module.eval()
    cls = encoder_class(code)
    cls.external_data = as_names(getattr(code, "external_data", ()))
    return cls
