"""The benchmarks that race a backbone against a plain transformers loop. They need the extra `hf`."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from fewdiv import Run, TrainingData
from fewdiv.contract.images import to_images
from fewdiv.files import draft_folder
from fewdiv.methods.backbones import backbone_class

from .timing import OURS, BenchReport, race

STORED_SIZE = 128
SIZE = 112
PLAIN_BATCH = 32


def embedding(name: str, model: str, device: torch.device, rounds: int) -> BenchReport:
    """Time the way from stored pixels to features on the CPU. Ours includes the groups of `choose`."""
    count = 1024 if device.type == "cuda" else 2 * PLAIN_BATCH
    pixels = np.random.default_rng(0).integers(0, 256, (count, STORED_SIZE, STORED_SIZE, 3), np.uint8)
    embed = _fewdiv_embedder(model, pixels, device)
    plain_embed = _plain_embedder(model, pixels, device)
    features: dict[str, Tensor] = {}
    rivals: dict[str, Callable[[], object]] = {
        OURS: lambda: features.update(ours=embed()),
        "plain loop": lambda: features.update(plain=plain_embed()),
    }
    seconds = race(name, rivals, rounds, device)
    cosines = F.cosine_similarity(features["ours"], features["plain"])
    figures = {"least cosine with the plain loop's features": float(cosines.min())}
    return BenchReport(name, f"{model} on {count:,} images at {SIZE} px", seconds, figures)


def _fewdiv_embedder(model: str, pixels: np.ndarray, device: torch.device) -> Callable[[], Tensor]:
    cls = backbone_class(f"hf:{model}")
    method = cls(cls.Options(image_size=SIZE, axis_images=8), device)
    with draft_folder() as folder:
        method.fit(TrainingData(pixels, device=device), Run(device=device, cache=folder))

    def embed() -> Tensor:
        images = to_images(torch.from_numpy(pixels).to(device), SIZE)
        found = {kind: values.cpu() for kind, values in method.embed_for_heads(images).items()}
        return found["features"]

    return embed


def _plain_embedder(model: str, pixels: np.ndarray, device: torch.device) -> Callable[[], Tensor]:
    from PIL import Image
    from transformers import AutoImageProcessor, AutoModel

    network = AutoModel.from_pretrained(model).to(device).eval()
    processor = AutoImageProcessor.from_pretrained(model)

    @torch.no_grad()
    def embed() -> Tensor:
        batches = []
        for start in range(0, len(pixels), PLAIN_BATCH):
            pictures = [Image.fromarray(each) for each in pixels[start : start + PLAIN_BATCH]]
            resized = [picture.resize((SIZE, SIZE), Image.Resampling.BILINEAR) for picture in pictures]
            inputs = processor(resized, do_resize=False, do_center_crop=False, return_tensors="pt")
            batches.append(network(**inputs.to(device)).pooler_output.flatten(1).cpu())
        return torch.cat(batches)

    return embed
