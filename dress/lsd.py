"""Latent Slot Diffusion: slots are trained as the condition of a denoiser."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fewdiv import Run, TrainingData

from .layers import conv, tokens
from .slot_attention import SlotAttention
from .training import Schedule, train
from .unet import UNet, UNetShape
from .vae import load_vae

DIFFUSION_STEPS = 1000


@dataclass(frozen=True)
class LsdRecipe:
    image_size: int
    map_size: int  # the side of the feature map that slots attend to
    backbone: UNetShape
    slot_width: int
    iterations: int
    denoiser: UNetShape
    schedule: Schedule
    latent: bool  # denoise the VAE's latents, or else pixels at `map_size`
    # Predict the velocity, not the noise. Under heavy noise that is the image, which only the slots know.
    velocity: bool = False
    concepts: int = 12


PUBLISHED = LsdRecipe(
    image_size=128,
    map_size=64,
    backbone=UNetShape((128, 128, 256, 512), 1, 16, attend_at=(4,), head_width=8),
    slot_width=192,
    iterations=5,
    denoiser=UNetShape((192, 384, 768, 768), 2, 24, attend_at=(0, 1, 2, 4), heads=24),
    schedule=Schedule(steps=200_000, batch=128, rate=1e-4),
    latent=True,
)
SMALL = LsdRecipe(
    image_size=32,
    map_size=16,
    backbone=UNetShape((16,), 0, 4),
    slot_width=32,
    iterations=3,
    denoiser=UNetShape((16,), 0, 4, attend_at=(0, 1), heads=1, slim_transformers=True),
    schedule=Schedule(steps=2000, batch=16, rate=4e-3, anneal=True),
    latent=False,
    velocity=True,
)
TINY = replace(SMALL, image_size=16, map_size=8, schedule=Schedule(steps=4, batch=16, rate=2e-3))
RECIPES = {"tiny": TINY, "small": SMALL, "published": PUBLISHED}


class SlotEncoder(nn.Module):
    """The part that is kept after training."""

    def __init__(self, recipe: LsdRecipe) -> None:
        super().__init__()
        self.recipe, patch = recipe, recipe.image_size // recipe.map_size
        self.patches = nn.Conv2d(3, recipe.backbone.widths[0], patch, patch)
        self.backbone = UNet(recipe.backbone, recipe.slot_width)
        self.attention = SlotAttention(recipe.slot_width, recipe.concepts, recipe.iterations)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Images in [0, 1] to slots [B, concepts, width] and masks [B, concepts, map_size, map_size]."""
        features = self.backbone(self.patches(2 * images - 1), images.new_zeros(1))
        slots, masks = self.attention(tokens(features))
        return slots, masks.unflatten(2, features.shape[2:])


class Lsd(nn.Module):
    signal: Tensor

    def __init__(self, recipe: LsdRecipe) -> None:
        super().__init__()
        self.recipe, self.encoder, channels = recipe, SlotEncoder(recipe), 4 if recipe.latent else 3
        self.embed = conv(channels, recipe.denoiser.widths[0])
        self.unet = UNet(recipe.denoiser, channels, context_width=recipe.slot_width)
        # The share of the variance that is still signal after each step.
        self.register_buffer("signal", (1 - torch.linspace(0.00085, 0.012, DIFFUSION_STEPS)).cumprod(0))

    def loss(self, images: Tensor, clean: Tensor) -> Tensor:
        """`clean` is what is denoised: the images' latents, or their pixels."""
        times, noise = (
            torch.randint(DIFFUSION_STEPS, (len(clean),), device=clean.device),
            torch.randn_like(clean),
        )
        signal = self.signal[times].view(-1, 1, 1, 1)
        noisy = signal.sqrt() * clean + (1 - signal).sqrt() * noise
        predicted = self.unet(self.embed(noisy), times, self.encoder(images)[0])
        target = signal.sqrt() * noise - (1 - signal).sqrt() * clean if self.recipe.velocity else noise
        return F.mse_loss(predicted.float(), target)


def train_lsd(run: Run, data: TrainingData, recipe: LsdRecipe, vae: Path | None) -> dict[str, Tensor]:
    """A stage: the weights of a `SlotEncoder`."""
    to_latents = load_vae(vae, run.device) if recipe.latent else None
    model = Lsd(recipe).to(run.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def loss(images: Tensor) -> Tensor:
        pixels = 2 * images - 1
        clean = to_latents(pixels) if to_latents else F.adaptive_avg_pool2d(pixels, recipe.map_size)
        return model.loss(images, clean)

    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.01, fused=True)
    train(run, "LSD", data, recipe.image_size, model, optimizer, loss, recipe.schedule, clip=1.0)
    return model.encoder.state_dict()
