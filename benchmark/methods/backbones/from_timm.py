"""Loading a model of timm."""

import inspect
import math

from PIL import Image
from torch import Tensor

from ...contract.faults import is_out_of_memory
from ...errors import InputError
from .address import ModelAddress
from .network import Layer, PretrainedNetwork
from .preprocessing import Preprocessing


class TimmNetwork(PretrainedNetwork):
    def __init__(self, address: ModelAddress) -> None:
        super().__init__()
        try:
            import timm
        except (ImportError, RuntimeError) as error:  # the second from a torchvision built for another torch
            raise InputError(
                f"{address} needs timm, and a torchvision that suits your torch ({error}): "
                "`pip install 'fewdiv[timm]'`."
            ) from None

        try:
            self.model = timm.create_model(_timm_name(address), pretrained=True)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            cause = str(error).strip().partition("\n")[0]
            raise InputError(
                f"{address} cannot be loaded: {cause} Check the id, as in timm:resnet18.a1_in1k, "
                "and that the Hub can be reached."
            ) from None
        if not hasattr(self.model, "forward_intermediates"):
            raise InputError(f"timm does not show the layers of {address}. Load it in a FeatureMethod.")

        settings = timm.data.resolve_model_data_config(self.model)
        native_size = settings["input_size"][-1]
        resized = math.floor(native_size / settings["crop_pct"])
        self.preprocessing = Preprocessing(
            mean=settings["mean"],
            deviation=settings["std"],
            resized=resized,
            resample=Image.Resampling[settings["interpolation"].upper()],
            margin=round((resized - native_size) / 2),
            native_size=native_size,
        )
        self.fixed_size = self.model.pretrained_cfg.get("fixed_input_size", False)
        if hasattr(self.model, "dynamic_img_size"):
            # A transformer that can interpolate its position embeddings, if it is built to.
            self.model = timm.create_model(_timm_name(address), pretrained=True, dynamic_img_size=True)
            self.patch_size = self.model.patch_embed.patch_size[0]
            self.fixed_size = False

        self.arguments = {}
        takes = inspect.signature(self.model.forward_intermediates).parameters
        if "return_prefix_tokens" in takes and getattr(self.model, "cls_token", None) is not None:
            self.arguments["return_prefix_tokens"] = True

    def forward(self, pixels: Tensor) -> tuple[Tensor, list[Layer]]:
        last, intermediates = self.model.forward_intermediates(pixels, **self.arguments)
        if self.arguments:
            layers = [Layer(maps.movedim(1, -1), tokens[:, 0]) for maps, tokens in intermediates]
        else:
            layers = [Layer(maps.movedim(1, -1)) for maps in intermediates]
        return self.model.forward_head(last, pre_logits=True), layers


def _timm_name(address: ModelAddress) -> str:
    """timm's own models go by their bare name, unless a revision has to be fetched."""
    if "/" not in address.name and address.revision is None:
        return address.name
    repository = address.name if "/" in address.name else f"timm/{address.name}"
    if address.revision is None:
        return f"hf-hub:{repository}"
    return f"hf-hub:{repository}@{address.revision}"
