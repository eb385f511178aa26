"""Reading the features and layers of a model of transformers."""

import inspect
import math
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from ...errors import InputError
from ...toolkit.pretrained import WRITE_YOUR_OWN, ModelAddress, load_config, load_model, loading
from .network import Layer, Preprocessing, PretrainedNetwork, find_patches

# What a processor's file means where it is silent, and transformers has no class for it.
PLAIN_PROCESSOR = {"do_center_crop": False, "resample": 2}


class Pass(NamedTuple):
    """What one call of the model gave."""

    features: Tensor | None  # None if it pools nothing
    last_state: Tensor
    states: Sequence[Tensor]  # maps, or tokens [N, tokens, channels]
    begins_with_input: bool  # the first state is what the first block is given, and so is no layer


class TransformersNetwork(PretrainedNetwork):
    def __init__(self, address: ModelAddress) -> None:
        super().__init__()
        # The weights come last, so that a model that is refused is not downloaded.
        config = load_config(address)
        with loading(address, "its image processor"):
            process = _processor(address)
        try:
            self.preprocessing = Preprocessing(lambda some: process(some, return_tensors="pt").pixel_values)
        except Exception as error:
            raise InputError(f"The processor of {address} cannot be used: {error} {WRITE_YOUR_OWN}") from None
        self.model, self.tower = load_model(address, config)
        _fold_batch_norms(self.tower)
        patch_size = getattr(self.tower.config, "patch_size", None)
        if isinstance(patch_size, int):
            self.patch_size = patch_size

        self.arguments = {"output_hidden_states": True}
        if "interpolate_pos_encoding" in inspect.signature(self.tower.forward).parameters:
            self.arguments["interpolate_pos_encoding"] = True

    def study(self, trials: Tensor) -> None:
        trial = self._call(trials)
        if trial.features is not None and trial.features.ndim == 3:
            raise ValueError("it gives a sequence of vectors for an image, not one")
        self.first_layer = 1 if trial.begins_with_input else 0
        maps = [state for state in trial.states if state.ndim == 4]
        self.channels_last = any(state.shape[1] == state.shape[2] != state.shape[3] for state in maps)
        self.patches = find_patches(state for state in trial.states if state.ndim == 3)

    def forward(self, pixels: Tensor) -> tuple[Tensor, list[Layer]]:
        features, last_state, states, _ = self._call(pixels)
        layers = [self._as_layer(state) for state in states[self.first_layer :]]
        if features is not None:
            return features.flatten(1), layers
        if last_state.ndim == 4:
            return self._as_layer(last_state).patches.mean((1, 2)), layers
        return (last_state.mean(1) if layers[-1].class_token is None else last_state[:, 0]), layers

    def _call(self, pixels: Tensor) -> Pass:
        """The model computes its features in its own way, while hooks watch the image tower within it."""
        blocks = next(each for each in self.tower.modules() if isinstance(each, nn.ModuleList))
        seen: dict[str, Any] = {"blocks": []}

        def ask_for_states(_: nn.Module, args: tuple, kwargs: dict) -> tuple[tuple, dict]:
            return args, kwargs | self.arguments

        def keep_output(_: nn.Module, args: tuple, output: Any) -> None:
            seen["tower"] = output

        def keep_block(_: nn.Module, args: tuple, kwargs: dict, output: Any) -> None:
            seen.setdefault("input", (*args, *kwargs.values())[0])
            seen["blocks"].append(output[0] if isinstance(output, tuple) else output)

        with ExitStack() as hooks:
            hooks.enter_context(self.tower.register_forward_pre_hook(ask_for_states, with_kwargs=True))
            hooks.enter_context(self.tower.register_forward_hook(keep_output))
            for block in blocks:
                hooks.enter_context(block.register_forward_hook(keep_block, with_kwargs=True))
            output = getattr(self.model, "get_image_features", self.model)(pixels)

        features = output
        if not isinstance(output, Tensor):
            features = output.get("image_embeds", output.get("pooler_output"))
        tower = seen["tower"]
        # In some releases, SigLIP's tower reports no states.
        states = tower.get("hidden_states") or [seen["input"], *seen["blocks"]]
        begins_with_input = torch.equal(states[0], seen["input"])
        # Swin and Hiera also give theirs as maps, and Hiera's tokens are not in rows.
        states = tower.get("reshaped_hidden_states", states)
        return Pass(features, tower.last_hidden_state, states, begins_with_input)

    def _as_layer(self, state: Tensor) -> Layer:
        if state.ndim == 4:
            has_channels_last = self.channels_last and state.shape[1] == state.shape[2]
            return Layer(state if has_channels_last else state.movedim(1, -1))
        patches = self.patches[state.shape[1]]
        side = math.isqrt(patches.stop - patches.start)
        return Layer(state[:, patches].unflatten(1, (side, side)), state[:, 0] if patches.start > 0 else None)


def _processor(address: ModelAddress) -> Any:
    """Load the image processor, preferring Pillow's, so that features do not depend on torchvision."""
    import transformers

    place = {"pretrained_model_name_or_path": address.name, "revision": address.revision}
    settings, _ = transformers.ImageProcessingMixin.get_image_processor_dict(**place)
    named = settings.get("image_processor_type") or settings.get("feature_extractor_type")
    try:
        return transformers.AutoImageProcessor.from_pretrained(
            **place, use_fast=False, trust_remote_code=False
        )
    except (ValueError, ImportError):
        # DINOv3's needs torchvision. It differs from the plain one only in not rounding the resized image.
        if named and not named.startswith("DINOv3ViT"):
            raise
        plain = getattr(transformers, "BitImageProcessorPil", None) or transformers.BitImageProcessor
        return plain.from_dict(PLAIN_PROCESSOR | settings)


def _fold_batch_norms(model: nn.Module) -> None:
    """Fold batch norms into the convolutions before them, which saves a sixth of a frozen ResNet's time."""
    for module in list(model.modules()):
        if type(module).__name__ in ("ResNetConvLayer", "ResNetShortCut"):
            layer: Any = module
            layer.convolution = fuse_conv_bn_eval(layer.convolution, layer.normalization)
            layer.normalization = nn.Identity()
