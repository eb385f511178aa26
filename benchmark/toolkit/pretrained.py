"""Loading a vision model of transformers from the Hub or a folder, for DINOv2 and for every `hf:ID`."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from ..contract.faults import is_out_of_memory
from ..errors import InputError

WRITE_YOUR_OWN = "Load it yourself in a FeatureMethod; `fewdiv new` writes one to start from."
# Checkpoints often lack these, and they play no part in the features.
UNUSED_WEIGHTS = ("mask_token", "logit_scale", "logit_bias", "num_batches_tracked")


@dataclass(frozen=True)
class ModelAddress:
    """Where a pretrained model is to be found."""

    library: str
    name: str  # an id on the Hub, or a folder's absolute path
    revision: str | None = None
    is_folder: bool = False
    advice: str = ""  # what to do if it cannot be loaded, in place of the advice for `hf:ID`

    def __str__(self) -> str:
        """What finds the model again, from any working folder."""
        if self.revision:
            return f"{self.library}:{self.name}@{self.revision}"
        return f"{self.library}:{self.name}"

    @property
    def repository(self) -> str:
        """On the Hub, where timm's own models have an owner that their ids leave out."""
        return f"timm/{self.name}" if self.library == "timm" and "/" not in self.name else self.name


def load_config(address: ModelAddress) -> Any:
    """Load the model's configuration, and refuse a model that is no image encoder before it is downloaded."""
    try:
        import transformers
    except ImportError:
        raise InputError(f"{address} needs transformers: `pip install 'fewdiv[hf]'`.") from None

    with loading(address, "its configuration"):
        fields, _ = transformers.PretrainedConfig.get_config_dict(address.name, revision=address.revision)
        if fields.get("auto_map"):
            raise InputError(
                f"{address} wants to run code of its own, which fewdiv never does. {WRITE_YOUR_OWN}"
            )
        if "pretrained_cfg" in fields:
            raise InputError(f"{address} is a model of timm. Use timm:ID in place of hf:ID.")
        if fields.get("model_type") == "vit_mae":
            raise InputError(f"{address} masks and shuffles an image's patches at random. {WRITE_YOUR_OWN}")
        config = transformers.AutoConfig.from_pretrained(
            address.name, revision=address.revision, trust_remote_code=False
        )
        _model_class(address, config)
    return config


def load_model(address: ModelAddress, config: Any) -> tuple[Any, Any]:
    """Load the model that gives the features, and its image tower, which is often the model itself."""
    import transformers

    # Before version 5 the argument was `torch_dtype`, and float32 its default.
    precision = {"dtype": torch.float32} if int(transformers.__version__.split(".")[0]) >= 5 else {}
    with loading(address, "its weights"):
        model, report = _model_class(address, config).from_pretrained(
            address.name, config=config, revision=address.revision, output_loading_info=True, **precision
        )
    return _image_parts(address, model, report["missing_keys"])


@contextmanager
def loading(address: ModelAddress, part: str) -> Iterator[None]:
    """Silence transformers' reports of unused weights, and turn its many kinds of error into one."""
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
        if not isinstance(error, OSError):
            fix = WRITE_YOUR_OWN
        elif address.is_folder:
            fix = "Save both the model and its image processor there, with save_pretrained."
        else:
            fix = "Check the id; or download the model where the Hub can be reached, and use hf:FOLDER."
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"{address} cannot load {part}: {cause} {address.advice or fix}") from None
    finally:
        logging.set_verbosity(verbosity)
        if shows_progress:
            logging.enable_progress_bar()


def _model_class(address: ModelAddress, config: Any) -> Any:
    """Find the class that saved the checkpoint, since only that one has exactly its weights."""
    import transformers
    from transformers.models.auto.modeling_auto import MODEL_MAPPING_NAMES

    name = (config.architectures or [""])[0]
    # These have the weights of the plain model, but pool nothing or mask the image.
    if not hasattr(transformers, name) or name.endswith(("Backbone", "ForPreTraining")):
        name = MODEL_MAPPING_NAMES[config.model_type]
    model_class = getattr(transformers, name)
    inputs = (model_class.main_input_name, *inspect.signature(model_class.forward).parameters)
    if "pixel_values" not in inputs:
        raise InputError(
            f"{address} is a '{config.model_type}' model, which is no image encoder that takes pixels. "
            "Name a vision model, such as hf:facebook/dinov2-small."
        )
    return model_class


def _image_parts(address: ModelAddress, model: Any, missing: list[str]) -> tuple[Any, Any]:
    """Drop a text tower or a task's head, and refuse a checkpoint that lacks weights of the rest."""
    # transformers fills in missing weights at random, with only a warning.
    made_up = {
        weight: name
        for name, weight in model.state_dict(keep_vars=True).items()
        if name in missing or name.removeprefix(f"{model.base_model_prefix}.") in missing
    }
    has_head = not type(model).__name__.endswith("Model")
    tower = getattr(model, "vision_model", model.base_model if has_head else model)
    if hasattr(model, "get_image_features") or type(model).__name__.endswith("WithProjection"):
        for name in ("text_model", "text_projection"):
            setattr(model, name, None)
    else:
        model = tower
        pooler = getattr(tower, "pooler", None)
        # ViT's is a dense layer that most checkpoints never trained, and others are saved without theirs.
        if pooler and (hasattr(pooler, "dense") or made_up.keys() & set(pooler.parameters())):
            tower.pooler = None

    used = [made_up[weight] for weight in model.state_dict(keep_vars=True).values() if weight in made_up]
    if lacking := [name for name in used if not name.endswith(UNUSED_WEIGHTS)]:
        raise InputError(
            f"{address} lacks the weights {min(lacking)}, and random ones must not stand in. "
            "Name a complete checkpoint."
        )
    return model, tower
