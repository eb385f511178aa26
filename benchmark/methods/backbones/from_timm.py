"""Loading a model of timm."""

import inspect

import torch
from torch import Tensor

from ...contract.faults import is_out_of_memory
from ...errors import InputError
from ...progress import note
from ...toolkit.pretrained import WRITE_YOUR_OWN, ModelAddress
from .network import Layer, Preprocessing, PretrainedNetwork

# Of timm's CLIP towers. Once fine-tuned they keep their name, but have a number of classes.
EMBEDDING_SIZES = (384, 512, 640, 768, 1024, 1152, 1280)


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
            raise InputError(f"timm does not show the layers of {address}. {WRITE_YOUR_OWN}")

        config = self.model.pretrained_cfg
        for remark in config.get("notes", ()):
            note(f"timm says of {address.name}: {remark}.")
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(self.model))
        self.preprocessing = Preprocessing(lambda pictures: torch.stack(list(map(transform, pictures))))
        # timm keeps a CLIP tower's projection where a classifier would be, and only its name says so.
        name = f"{config.get('architecture')}.{config.get('tag')}"
        self.projects = ("clip" in name or "pe_core" in name) and self.model.num_classes in EMBEDDING_SIZES
        self.fixed_size = config.get("fixed_input_size", False)
        if hasattr(self.model, "dynamic_img_size"):
            # A transformer that can interpolate its position embeddings, if it is built to.
            self.model = timm.create_model(_timm_name(address), pretrained=True, dynamic_img_size=True)
            self.patch_size = self.model.patch_embed.feat_ratio()
            self.fixed_size = False

        self.arguments = {}
        takes = inspect.signature(self.model.forward_intermediates).parameters
        if "return_prefix_tokens" in takes and getattr(self.model, "cls_token", None) is not None:
            self.arguments["return_prefix_tokens"] = True

    def study(self, trials: Tensor) -> None:
        features, _ = self(trials[:2])
        own = self.model.forward_head(self.model.forward_features(trials[:2]), pre_logits=not self.projects)
        if features.shape != own.shape or (features - own).norm() > 0.05 * own.norm():
            raise ValueError("timm gives other features when it shows the layers")

    def forward(self, pixels: Tensor) -> tuple[Tensor, list[Layer]]:
        last, intermediates = self.model.forward_intermediates(pixels, **self.arguments)
        if self.arguments:
            layers = [Layer(maps.movedim(1, -1), tokens[:, 0]) for maps, tokens in intermediates]
        else:
            layers = [Layer(maps.movedim(1, -1)) for maps in intermediates]
        return self.model.forward_head(last, pre_logits=not self.projects), layers


def _timm_name(address: ModelAddress) -> str:
    """timm's own models go by their bare name, unless a revision has to be fetched."""
    if address.revision:
        return f"hf-hub:{address.repository}@{address.revision}"
    return f"hf-hub:{address.name}" if "/" in address.name else address.name
