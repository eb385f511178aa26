"""Frozen DINOv2: its class token, and that of the training images as a stage that methods share."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import torch
from pydantic import Field
from safetensors import SafetensorError
from torch import Tensor, nn
from torch.nn import functional as F

from ..contract.faults import memory_advice
from ..contract.method import Method
from ..contract.options import MAX_IMAGE_SIZE, Count
from ..devices.precision import mixed_precision
from ..errors import InputError
from .encoding import encode_all

if TYPE_CHECKING:
    from ..contract.run import Run
    from ..contract.training_data import TrainingData

DINO = "facebook/dinov2-with-registers-small"
PATCH = 14
IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

DinoSize = Annotated[int, Field(ge=PATCH, le=MAX_IMAGE_SIZE, multiple_of=PATCH)]


@dataclass(kw_only=True)
class DinoOptions:
    """To mix into the options of a method that encodes the training images."""

    dino: Path | None = None  # a local copy of the model
    dino_size: DinoSize = 224
    dino_images: Count | None = None  # how many training images are encoded; None is all


DINO_PRESETS = {
    "smoke": {"dino_size": PATCH, "dino_images": 256},
    "quick": {"dino_size": 4 * PATCH, "dino_images": 5000},
}


class UsesDino(Method):
    """Declares the weights, for a method with the option `dino`. List it last, or it hides the presets."""

    @property
    def external_data(self) -> list[str]:  # type: ignore[override]
        source = f"DINOv2 weights from the folder {self.options.dino.name}" if self.options.dino else DINO
        return [f"{source} (frozen; pretrained on LVD-142M)"]


class Dino(nn.Module):
    """Images in [0, 1] to class tokens. `folder` None loads the model from the Hub."""

    def __init__(self, folder: Path | None, device: torch.device) -> None:
        super().__init__()
        self.model = _load(folder).to(device).eval().requires_grad_(False)
        self.mean, self.deviation = (
            torch.tensor(values, device=device).view(3, 1, 1)
            for values in (IMAGENET_MEAN, IMAGENET_DEVIATION)
        )

    def forward(self, images: Tensor) -> Tensor:
        with mixed_precision(images.device):
            return self.model((images - self.mean) / self.deviation).pooler_output.float()


def _load(folder: Path | None) -> nn.Module:
    fix = (
        f"Download {DINO} from huggingface.co on a machine that reaches it, and name the folder with "
        "`--set dino=FOLDER`."
    )
    if folder and not (folder / "config.json").is_file():
        raise InputError(f"{folder} holds no config.json. {fix}")
    try:
        from transformers import Dinov2WithRegistersModel
    except ImportError:
        raise InputError("DINOv2 needs transformers: `pip install 'transformers>=4.48'`.") from None
    try:
        model, report = Dinov2WithRegistersModel.from_pretrained(
            str(folder or DINO), use_safetensors=True, output_loading_info=True
        )
    except (OSError, RuntimeError, SafetensorError, ValueError) as error:
        raise InputError(f"Cannot load {folder or DINO}: {str(error).splitlines()[0]} {fix}") from None
    # transformers fills in missing weights at random, with only a warning.
    if report["missing_keys"]:
        raise InputError(f"{folder or DINO} lacks the weights {min(report['missing_keys'])}. {fix}")
    return model.float()


def dino_features(data: "TrainingData", run: "Run", options: DinoOptions) -> Tensor:
    """float16 [images, 384] on the CPU, for the first `dino_images` images. All seeds share them."""
    count = min(len(data), options.dino_images or len(data))
    return run.shared_stage(encode_with_dino, data, options.dino, options.dino_size, count)


def encode_with_dino(run: "Run", data: "TrainingData", folder: Path | None, size: int, count: int) -> Tensor:
    with memory_advice("dino_size"):
        return encode_all(
            Dino(folder, run.device), data, size, batch_size=128, limit=count, dtype=torch.float16
        )


def pad_labels(labels: Tensor, images: int) -> Tensor:
    """Partitions of the first images as partitions of all: the others are in no class."""
    return F.pad(labels, (0, images - labels.shape[1]), value=-1)
