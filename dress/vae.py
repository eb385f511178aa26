"""The frozen Stable Diffusion VAE, whose latents LSD denoises at its published size."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fewdiv import InputError, Run, TrainingData
from fewdiv.toolkit import encode_all, mixed_precision

VAE = "stabilityai/sd-vae-ft-mse"
VAE_REVISION = "31f26fdeee1355a5c34592e401dd41e45d25a493"
LATENT_CHANNELS = 4
LATENT_SCALE = 0.18215
DOWNSCALE = 8
IMAGES_AT_ONCE = 32


def load_vae(folder: Path | None) -> nn.Module:
    """The VAE in `folder`, or else the Hub's."""
    try:
        from diffusers import AutoencoderKL
    except ImportError:
        raise InputError("LSD at its published size needs diffusers: `pip install diffusers`.") from None
    if folder and not (folder / "config.json").is_file():
        raise InputError(f"{folder} holds no config.json. Give `--set vae=` a folder with a copy of {VAE}.")
    source = str(folder or VAE)
    advice = (
        f"Download {VAE} from huggingface.co on a machine that reaches it, "
        "and name the folder with `--set vae=FOLDER`."
    )
    try:
        vae, report = AutoencoderKL.from_pretrained(
            source,
            revision=VAE_REVISION,
            use_safetensors=True,
            low_cpu_mem_usage=False,
            output_loading_info=True,
        )
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"Cannot load the VAE {source}: {str(error).splitlines()[0]} {advice}") from None
    # diffusers only warns, and leaves those weights random.
    if missing := sorted(report["missing_keys"]):
        raise InputError(
            f"The VAE {source} lacks {len(missing)} of its weights, such as {missing[0]}. {advice}"
        )
    return vae


def encode_moments(run: Run, data: TrainingData, size: int, folder: Path | None) -> Tensor:
    """A stage: the mean and deviation of every image's latents, as [images, 2, channels, side, side].

    The VAE is frozen and the images are not augmented, so one pass serves every epoch and every seed.
    """
    vae: Any = load_vae(folder).to(run.device).eval()

    def moments(images: Tensor) -> Tensor:
        with mixed_precision(run.device):
            posterior = vae.encode(2 * images - 1).latent_dist
        return torch.stack([posterior.mean.float(), posterior.std.float()], dim=1)

    return encode_all(moments, data, size, batch_size=IMAGES_AT_ONCE)


def sample_latents(moments: Tensor) -> Tensor:
    """Draw latents of about unit variance from some images' moments."""
    mean, deviation = moments.unbind(1)
    return LATENT_SCALE * (mean + deviation * torch.randn_like(mean))
