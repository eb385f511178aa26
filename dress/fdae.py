"""The factorised diffusion autoencoder: each concept has a content code and a mask code."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fewdiv import Run, TrainingData
from fewdiv.toolkit import ResNet

from .layers import conv, zeroed
from .training import Schedule, train
from .unet import UNet, UNetShape

DATA_VARIANCE = 0.25
CORRELATION_WEIGHT = 2.5e-5


@dataclass(frozen=True)
class FdaeRecipe:
    image_size: int
    code_length: int
    encoder_width: int
    encoder_depths: tuple[int, ...]
    mask_widths: tuple[int, ...]  # each doubles the side, from 4 px to that of the denoised image
    unet: UNetShape
    mean_log_sigma: float
    schedule: Schedule
    entropy_weight: float = 1e-4
    code_penalty: float = 0.0
    encoder_grid: int = 1  # the side that the backbone's output is pooled to
    concepts: int = 6


PUBLISHED = FdaeRecipe(
    image_size=64,
    code_length=80,
    encoder_width=64,
    encoder_depths=(2, 2, 2, 2),
    mask_widths=(384, 256, 128, 64),
    unet=UNetShape(
        (192, 384, 576, 768), 3, 32, attend_at=(1, 2, 3, 4), dropout=0.1, residual_resampling=True
    ),
    mean_log_sigma=-1.2,
    schedule=Schedule(steps=100_000, batch=32, rate=1e-4),
)
# A short run needs help to disentangle. Heavy noise leaves the denoiser only the codes to go on, the
# entropy weight hardens the masks, and the penalty empties the directions of a code that nothing reads.
SMALL = FdaeRecipe(
    image_size=32,
    code_length=16,
    encoder_width=8,
    encoder_depths=(1, 1, 1),
    encoder_grid=4,
    mask_widths=(16, 8),
    unet=UNetShape((16,), 0, 4),
    mean_log_sigma=2.0,
    entropy_weight=0.03,
    code_penalty=0.05,
    schedule=Schedule(steps=2000, batch=16, rate=4e-3, anneal=True),
)
TINY = replace(
    SMALL, image_size=16, encoder_grid=2, mask_widths=(8,), schedule=Schedule(steps=4, batch=16, rate=2e-3)
)
RECIPES = {"tiny": TINY, "small": SMALL, "published": PUBLISHED}


class FdaeEncoder(nn.Module):
    """The part that is kept after training."""

    def __init__(self, recipe: FdaeRecipe) -> None:
        super().__init__()
        self.recipe, width, groups = recipe, recipe.mask_widths[0], recipe.unet.groups
        self.backbone = ResNet(
            recipe.encoder_width, recipe.encoder_depths, small_images=recipe.image_size < 64
        )
        self.heads = nn.Linear(
            self.backbone.length * recipe.encoder_grid**2, 2 * recipe.concepts * recipe.code_length
        )
        layers: list[nn.Module] = [nn.Linear(recipe.code_length, width * 16), nn.Unflatten(1, (width, 4, 4))]
        for target in recipe.mask_widths:
            layers += [
                nn.GroupNorm(groups, width),
                nn.Upsample(scale_factor=2),
                conv(width, target, bias=False),
            ]
            layers += [nn.GroupNorm(groups, width := target), nn.SiLU()]
        self.mask_logits = nn.Sequential(*layers, conv(width, 1))

    def forward(self, images: Tensor) -> Tensor:
        """Images in [0, 1] to codes [B, 2 * concepts, length]: the content codes, then the mask codes."""
        features = F.adaptive_avg_pool2d(self.backbone.layers(2 * images - 1), self.recipe.encoder_grid)
        return self.heads(features.flatten(1)).unflatten(1, (2 * self.recipe.concepts, -1))

    def masks(self, codes: Tensor) -> Tensor:
        """[B, concepts, H, W], summing to 1 at each pixel."""
        logits = self.mask_logits(codes[:, self.recipe.concepts :].flatten(0, 1))
        return logits.reshape(len(codes), -1, *logits.shape[2:]).float().softmax(1)


class Fdae(nn.Module):
    def __init__(self, recipe: FdaeRecipe) -> None:
        super().__init__()
        self.recipe, self.encoder, length = recipe, FdaeEncoder(recipe), recipe.code_length
        self.concept_maps = nn.ModuleList(nn.Linear(length, length) for _ in range(recipe.concepts))
        self.embed, self.widen = conv(3, length), conv(length, recipe.unet.widths[0])
        self.unet = UNet(recipe.unet, 3)
        zeroed(self.unet.output[-1])

    def denoise(self, noisy: Tensor, sigma: Tensor, codes: Tensor, masks: Tensor) -> Tensor:
        """The estimate of the clean image in [-1, 1], with EDM's preconditioning. `sigma` is [B, 1, 1, 1]."""
        contents = torch.stack([linear(codes[:, g]) for g, linear in enumerate(self.concept_maps)], dim=1)
        condition = (masks.flatten(2).mT @ contents).mT.unflatten(2, masks.shape[2:])
        variance = sigma**2 + DATA_VARIANCE
        x = self.widen(self.embed(noisy / variance.sqrt()) + condition)
        correction = self.unet(x, 250 * sigma.flatten().log())
        return DATA_VARIANCE / variance * noisy + sigma * (DATA_VARIANCE / variance).sqrt() * correction

    def loss(self, images: Tensor) -> Tensor:
        codes = self.encoder(images)
        penalty = self.recipe.code_penalty * codes.float().square().mean()
        masks = self.encoder.masks(codes)
        clean = F.adaptive_avg_pool2d(2 * images - 1, masks.shape[-1])
        sigma = (
            self.recipe.mean_log_sigma + 1.2 * torch.randn(len(clean), 1, 1, 1, device=clean.device)
        ).exp()
        error = self.denoise(clean + sigma * torch.randn_like(clean), sigma, codes, masks) - clean
        diffusion = ((1 / sigma**2 + 1 / DATA_VARIANCE) * error**2).mean()
        correlation = content_correlation(codes[:, : self.recipe.concepts].float())
        return (
            diffusion
            + penalty
            + CORRELATION_WEIGHT * correlation
            + self.recipe.entropy_weight * mask_entropy(masks)
        )


def content_correlation(contents: Tensor) -> Tensor:
    """How alike different concepts' content codes are, for [B, concepts, length]."""
    concepts, unit = contents.shape[1], F.normalize(contents - contents.mean(0), dim=-1)
    similarity = torch.einsum("bgd,bhd->gh", unit, unit).abs() / concepts**2
    return (similarity.sum() - similarity.diagonal().sum()) / max(1, concepts * (concepts - 1))


def mask_entropy(masks: Tensor) -> Tensor:
    return -(masks * (masks + 1e-20).log()).sum(1).mean()


def make_optimizer(model: Fdae) -> torch.optim.Optimizer:
    # RAdam's own warm-up lasts thousands of steps, longer than all of a short run.
    if model.recipe.schedule.anneal:
        return torch.optim.Adam(model.parameters(), fused=True)
    return torch.optim.RAdam(model.parameters())


def train_fdae(run: Run, data: TrainingData, recipe: FdaeRecipe) -> dict[str, Tensor]:
    """A stage: the weights of an `FdaeEncoder`."""
    model = Fdae(recipe).to(run.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    train(run, "FDAE", data, recipe.image_size, model, make_optimizer(model), model.loss, recipe.schedule)
    return model.encoder.state_dict()
