"""Loading a vision model of transformers, from the Hub or a folder."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from ...contract.faults import is_out_of_memory
from ...errors import InputError
from .address import ModelAddress
from .network import Layer, PretrainedNetwork
from .preprocessing import Preprocessing

WRITE_YOUR_OWN = "Load it yourself in a FeatureMethod; `fewdiv new` writes one to start from."
# Checkpoints often lack these, and they play no part in the features.
UNUSED_WEIGHTS = ("pooler.dense.", "mask_token")
# Steps of some processors that `Preprocessing` does not take.
OTHER_STEPS = ("do_flip_channel_order", "rescale_offset", "include_top", "do_color_quantize")
# From this size on, ConvNeXt's processor, which ResNet shares, does not crop.
UNCROPPED_SIZE = 384


class TransformersNetwork(PretrainedNetwork):
    def __init__(self, address: ModelAddress) -> None:
        super().__init__()
        try:
            import transformers
        except ImportError:
            raise InputError(f"{address} needs transformers: `pip install 'fewdiv[hf]'`.") from None

        with _loading(address, "its configuration"):
            config = _vision_config(address)
        with _loading(address, "its image processor's preprocessor_config.json"):
            settings, _ = transformers.ImageProcessingMixin.get_image_processor_dict(
                address.name, revision=address.revision
            )
            self.preprocessing = _preprocessing(address, settings)
        with _loading(address, "its weights"):
            model = _model(address, config)

        # Of CLIP and its kin, only the image tower and its projection are kept.
        self.tower = getattr(model, "vision_model", model)
        self.projection = getattr(model, "visual_projection", nn.Identity())
        _fold_batch_norms(self.tower)
        patch_size = getattr(self.tower.config, "patch_size", None)
        if isinstance(patch_size, int):
            self.patch_size = patch_size

        self.arguments = {"output_hidden_states": True}
        if "interpolate_pos_encoding" in inspect.signature(self.tower.forward).parameters:
            self.arguments["interpolate_pos_encoding"] = True
        # ViT's pooler is a dense layer that most checkpoints never trained.
        self.ignores_pooler = hasattr(getattr(self.tower, "pooler", None), "dense")

    def forward(self, pixels: Tensor) -> tuple[Tensor, list[Layer]]:
        output = self.tower(pixels, **self.arguments)
        largest_side = pixels.shape[-1] // self.patch_size

        def as_layer(states: Tensor) -> Layer:
            if states.ndim == 4:
                return Layer(states.movedim(1, -1))
            return Layer.of_tokens(states, largest_side)

        features = getattr(output, "pooler_output", None)
        if features is None or self.ignores_pooler:
            last = as_layer(output.last_hidden_state)
            features = last.patches.mean((1, 2)) if last.class_token is None else last.class_token
        # The first hidden state is the input to the first block.
        layers = [as_layer(states) for states in output.hidden_states[1:]]
        return self.projection(features.flatten(1)), layers


@contextmanager
def _loading(address: ModelAddress, part: str) -> Iterator[None]:
    """Without transformers' reports of unused weights, and with its many errors as one."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    shows_progress = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    if address.is_folder:
        logging.disable_progress_bar()
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise
        if address.is_folder:
            fix = "Save both the model and its image processor there, with save_pretrained."
        else:
            fix = "Check the id; or download the model where the Hub can be reached, and use hf:FOLDER."
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"{address} cannot load {part}: {cause} {fix}") from None
    finally:
        logging.set_verbosity(verbosity)
        if shows_progress:
            logging.enable_progress_bar()


def _vision_config(address: ModelAddress) -> Any:
    """The configuration, once it is known to describe an image encoder. No weights are fetched before."""
    import transformers

    fields, _ = transformers.PretrainedConfig.get_config_dict(address.name, revision=address.revision)
    model_type = fields.get("model_type")
    if fields.get("auto_map"):
        raise InputError(f"{address} wants to run code of its own, which fewdiv never does. {WRITE_YOUR_OWN}")
    if "pretrained_cfg" in fields:
        raise InputError(f"{address} is a model of timm. Use timm:ID in place of hf:ID.")

    config = transformers.AutoConfig.from_pretrained(
        address.name, revision=address.revision, trust_remote_code=False
    )
    image_config = getattr(config, "vision_config", config)
    if not hasattr(image_config, "num_channels"):
        raise InputError(
            f"{address} is a '{model_type}' model, which is no image encoder. "
            "Name a vision model, such as hf:facebook/dinov2-small."
        )
    if getattr(image_config, "mask_ratio", None) is not None:
        raise InputError(f"{address} masks and shuffles an image's patches at random. {WRITE_YOUR_OWN}")
    return config


def _model(address: ModelAddress, config: Any) -> nn.Module:
    import transformers

    # Before version 5 the argument was `torch_dtype`, and float32 its default.
    precision = {"dtype": torch.float32} if int(transformers.__version__.split(".")[0]) >= 5 else {}
    model, report = transformers.AutoModel.from_pretrained(
        address.name,
        config=config,
        revision=address.revision,
        trust_remote_code=False,
        output_loading_info=True,
        **precision,
    )
    # transformers fills in missing weights at random, with only a warning.
    missing = [name for name in report["missing_keys"] if not any(part in name for part in UNUSED_WEIGHTS)]
    if missing:
        raise InputError(
            f"{address} lacks the weights {min(missing)}, and random ones must not stand in. "
            "Name a complete checkpoint."
        )
    return model


def _fold_batch_norms(model: nn.Module) -> None:
    """Into the convolutions before them, which saves a sixth of a frozen ResNet's time."""
    for module in list(model.modules()):
        if type(module).__name__ in ("ResNetConvLayer", "ResNetShortCut"):
            layer: Any = module
            layer.convolution = fuse_conv_bn_eval(layer.convolution, layer.normalization)
            layer.normalization = nn.Identity()


def _preprocessing(address: ModelAddress, settings: dict[str, Any]) -> Preprocessing:
    """From the processor's file. The processors themselves are not used, since some need torchvision."""
    for step in OTHER_STEPS:
        if settings.get(step):
            raise InputError(
                f"The processor of {address} has a step that fewdiv lacks, {step}. {WRITE_YOUR_OWN}"
            )

    resized = native_size = _side(settings["size"])
    if settings.get("do_center_crop") and settings.get("crop_size"):
        native_size = _side(settings["crop_size"])
    if settings.get("crop_pct") and native_size < UNCROPPED_SIZE:
        resized = int(resized / settings["crop_pct"])
    resized = max(resized, native_size)

    mean, deviation = [0.0] * 3, [1.0] * 3
    if settings.get("do_normalize", True):
        mean, deviation = settings["image_mean"], settings["image_std"]
    # What the processor makes of a pixel that is 1 here.
    white = 255.0
    if settings.get("do_rescale", True):
        white *= settings.get("rescale_factor", 1 / 255)
    return Preprocessing(
        mean=tuple(np.atleast_1d(mean) / white),
        deviation=tuple(np.atleast_1d(deviation) / white),
        resized=resized,
        resample=Image.Resampling(settings.get("resample", Image.Resampling.BILINEAR)),
        margin=(resized - native_size) // 2,
        native_size=native_size,
    )


def _side(size: int | dict[str, int]) -> int:
    if isinstance(size, int):
        return size
    return size.get("shortest_edge") or size["height"]
