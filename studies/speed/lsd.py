"""What the stored moments of the VAE save in a step of the published LSD, in counted operations."""

import torch
from torch.utils.flop_counter import FlopCounterMode

from fewdiv import InputError
from fewdiv.dress import lsd

from .timing import BenchReport


def operations(device: torch.device, rounds: int) -> BenchReport:
    """Count on tensors that have no values, so nothing is downloaded, and `device` plays no part."""
    try:
        from diffusers import AutoencoderKL
    except ImportError:
        raise InputError("This benchmark needs diffusers: `pip install diffusers`.") from None
    size = lsd.PUBLISHED.image_size
    with torch.device("meta"):
        model = lsd.Lsd(lsd.PUBLISHED).to("meta")
        autoencoder = AutoencoderKL(
            down_block_types=("DownEncoderBlock2D",) * 4,
            up_block_types=("UpDecoderBlock2D",) * 4,
            block_out_channels=(128, 256, 512, 512),
            layers_per_block=2,
        )
        image = torch.empty(1, 3, size, size)
        latents = torch.empty(1, lsd.LATENT_CHANNELS, size // lsd.DOWNSCALE, size // lsd.DOWNSCALE)
    with FlopCounterMode(display=False) as step:
        model.loss(image, latents, *model.draw_noise(image, latents)).backward()
    with torch.no_grad(), FlopCounterMode(display=False) as encoding:
        autoencoder.encode(image)
    ours = step.get_total_flops()
    plain = ours + encoding.get_total_flops()
    figures = {
        "GFLOP an image": ours / 1e9,
        "the same with the VAE in every step": plain / 1e9,
        "percent saved": 100 * (1 - ours / plain),
    }
    return BenchReport("lsd", "the operations of a training step of the published LSD", figures=figures)
