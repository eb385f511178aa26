"""The frozen Stable Diffusion VAE, whose latents LSD denoises at its published size."""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from fewdiv import InputError

VAE = "stabilityai/sd-vae-ft-mse"
LATENT_SCALE = 0.18215


def load_vae(folder: Path | None, device: torch.device) -> Callable[[Tensor], Tensor]:
    """A function from pixels in [-1, 1] to sampled, scaled latents. None loads it from the Hub."""
    try:
        from diffusers import AutoencoderKL
    except ImportError:
        raise InputError("LSD at its published size needs diffusers: `pip install diffusers`.") from None
    if folder and not (folder / "config.json").is_file():
        raise InputError(f"{folder} holds no config.json. Give `--set vae=` a folder with a copy of {VAE}.")
    try:
        vae = AutoencoderKL.from_pretrained(str(folder or VAE), use_safetensors=True, low_cpu_mem_usage=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot load the VAE {folder or VAE}: {str(error).splitlines()[0]} Download {VAE} from "
            "huggingface.co on a machine that reaches it, and name the folder with `--set vae=FOLDER`."
        ) from None
    vae = vae.to(device).eval().requires_grad_(False)
    return lambda pixels: LATENT_SCALE * vae.encode(pixels).latent_dist.sample().float()
