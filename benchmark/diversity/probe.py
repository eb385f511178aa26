"""Task2Vec's fixed probe: a ResNet with ImageNet weights, or with random ones."""

import re
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from ..errors import InputError
from ..toolkit.dino import IMAGENET_DEVIATION, IMAGENET_MEAN
from ..toolkit.resnet import ResNet

DEPTHS = {"resnet18": (2, 2, 2, 2), "resnet34": (3, 4, 6, 3)}
_FILE = "model.safetensors"
_STEM_LAYERS = 3
_PARTS = {
    "conv1": "first.0",
    "bn1": "first.1",
    "conv2": "second.0",
    "bn2": "second.1",
    "downsample.0": "shortcut.0",
    "downsample.1": "shortcut.1",
}


def weights_file(name: str, weights: str) -> Path | None:
    """`weights` is "imagenet", "random" (which needs no file), or a local copy: a file or its folder."""
    repository = f"timm/{name}.a1_in1k"
    fix = (
        f"Download {_FILE} of {repository} from huggingface.co on a machine that reaches it, and name it "
        "with `--weights FILE`."
    )
    if weights == "random":
        return None
    if weights == "imagenet":
        import huggingface_hub

        try:
            return Path(huggingface_hub.hf_hub_download(repository, _FILE))
        except Exception as error:  # the Hub client's errors share no base class
            raise InputError(f"Cannot get {repository}: {str(error).splitlines()[0]} {fix}") from None
    path = Path(weights).expanduser()
    path = path / _FILE if path.is_dir() else path
    if not path.is_file():
        raise InputError(f"The weights are imagenet, random or a file, but there is no {path}. {fix}")
    return path


def load_probe(name: str, file: Path | None) -> nn.Module:
    """Normalised images to pooled features. Random weights are the same for every task, suite and seed."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        probe = ResNet(depths=DEPTHS[name])
    if file:
        try:
            stored = {key: value for key, value in load_file(file).items() if not key.startswith("fc.")}
            probe.load_state_dict({_our_name(key, DEPTHS[name]): value for key, value in stored.items()})
        except (RuntimeError, SafetensorError, KeyError):
            raise InputError(
                f"{file} does not hold a {name} in safetensors, named as in timm or torchvision. "
                f"Use {_FILE} of timm/{name}.a1_in1k, or choose the matching --probe."
            ) from None
    return probe


def _our_name(key: str, depths: tuple[int, ...]) -> str:
    module, _, tensor = key.rpartition(".")
    if block := re.fullmatch(r"layer([1-4])\.(\d+)\.(.+)", module):
        place = _STEM_LAYERS + sum(depths[: int(block[1]) - 1]) + int(block[2])
        return f"layers.{place}.{_PARTS[block[3]]}.{tensor}"
    return f"layers.0.{ {'conv1': 0, 'bn1': 1}[module] }.{tensor}"


def normalised(images: Tensor) -> Tensor:
    mean, deviation = (images.new_tensor(each).view(3, 1, 1) for each in (IMAGENET_MEAN, IMAGENET_DEVIATION))
    return ((images - mean) / deviation).contiguous(memory_format=torch.channels_last)
