"""Task2Vec's embedding of a task: the Fisher information of a fixed probe, a ResNet."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from ..errors import InputError
from ..toolkit.dino import IMAGENET_DEVIATION, IMAGENET_MEAN
from ..toolkit.resnet import ResNet

DEPTHS = {"resnet18": (2, 2, 2, 2), "resnet34": (3, 4, 6, 3)}
_WEIGHTS_FILE = "model.safetensors"

# Our `ResNet`'s names for the modules of timm's and torchvision's.
_STEM_LAYERS = 3
_STEM_MODULES = {"conv1": "layers.0.0", "bn1": "layers.0.1"}
_BLOCK_MODULES = {
    "conv1": "first.0",
    "bn1": "first.1",
    "conv2": "second.0",
    "bn2": "second.1",
    "downsample.0": "shortcut.0",
    "downsample.1": "shortcut.1",
}


def weights_file(name: str, weights: str) -> Path | None:
    """Find the probe's weights: "imagenet", a local file or its folder, or none for "random"."""
    if weights == "random":
        return None
    repository = f"timm/{name}.a1_in1k"
    fix = (
        f"Download {_WEIGHTS_FILE} of {repository} from huggingface.co on a machine that reaches it, "
        "and name it with `--weights FILE`."
    )
    if weights == "imagenet":
        import huggingface_hub

        try:
            return Path(huggingface_hub.hf_hub_download(repository, _WEIGHTS_FILE))
        except Exception as error:  # the Hub client's errors share no base class
            reason = str(error).partition("\n")[0]
            raise InputError(f"Cannot get {repository}: {reason} {fix}") from None
    path = Path(weights).expanduser()
    if path.is_dir():
        path = path / _WEIGHTS_FILE
    if not path.is_file():
        raise InputError(f"The weights are imagenet, random or a file, but there is no {path}. {fix}")
    return path


def load_probe(name: str, file: Path | None) -> nn.Module:
    """Load the network that pools features from normalised images.

    Random weights are the same for every task, suite and seed.
    """
    depths = DEPTHS[name]
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        probe = ResNet(depths=depths)
    if file is None:
        return probe
    try:
        stored = load_file(file)
        without_head = [key for key in stored if not key.startswith("fc.")]
        probe.load_state_dict({_our_key(key, depths): stored[key] for key in without_head})
    except (RuntimeError, SafetensorError, KeyError):
        raise InputError(
            f"{file} does not hold a {name} in safetensors, named as in timm or torchvision. "
            f"Use {_WEIGHTS_FILE} of timm/{name}.a1_in1k, or choose the matching --probe."
        ) from None
    return probe


def _our_key(key: str, depths: tuple[int, ...]) -> str:
    """Translate a ResNet's key: `layer2.0.conv1.weight` is our `layers.5.first.0.weight` in ResNet-18."""
    module, _, tensor = key.rpartition(".")
    in_block = re.fullmatch(r"layer([1-4])\.(\d+)\.(.+)", module)
    if in_block is None:
        return f"{_STEM_MODULES[module]}.{tensor}"
    stage, block, part = in_block.groups()
    earlier_blocks = sum(depths[: int(stage) - 1]) + int(block)
    return f"layers.{_STEM_LAYERS + earlier_blocks}.{_BLOCK_MODULES[part]}.{tensor}"


def normalised(images: Tensor) -> Tensor:
    """Images in [0, 1], as the probe takes them."""
    mean = images.new_tensor(IMAGENET_MEAN).view(3, 1, 1)
    deviation = images.new_tensor(IMAGENET_DEVIATION).view(3, 1, 1)
    return ((images - mean) / deviation).contiguous(memory_format=torch.channels_last)


BATCH = 64
CLASSES_AT_ONCE = 2  # each holds a gradient for every activation
HEAD_STEPS = 1560
HEAD_LR = 4e-4
HEAD_WEIGHT_DECAY = 1e-4

BatchNorm = nn.BatchNorm1d | nn.BatchNorm2d


def embed_task(probe: nn.Module, inputs: Tensor, labels: Tensor, batches: int | None = None) -> Tensor:
    """Embed a task as its Fisher information [filters], exactly or from that many sampled `batches`.

    `probe` is in training mode, and keeps its weights.
    """
    with torch.no_grad():
        features = probe(inputs)
    ways = int(labels.max()) + 1
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)  # the head's start is a part of the fixed probe
        head = nn.Linear(features.shape[1], ways).to(features)
    if not batches:  # the published random start makes the embedding depend on the order of the classes
        nn.init.zeros_(head.weight)
        nn.init.zeros_(head.bias)
    fit_head(head, features, labels)
    return sampled_fisher(probe, head, inputs, batches) if batches else exact_fisher(probe, head, inputs)


@torch.no_grad()
def fit_head(head: nn.Linear, features: Tensor, labels: Tensor) -> None:
    """Train the head by Adam on the cross-entropy, in batches drawn with replacement."""
    optimizer = torch.optim.Adam(head.parameters(), HEAD_LR, weight_decay=HEAD_WEIGHT_DECAY, fused=True)
    targets = F.one_hot(labels, head.out_features).to(features)
    batches = torch.randint(len(features), (HEAD_STEPS, BATCH)).to(features.device)
    for rows in batches:
        batch = features[rows]
        logit_gradients = (head(batch).softmax(-1) - targets[rows]) / BATCH
        head.weight.grad = logit_gradients.T @ batch
        head.bias.grad = logit_gradients.sum(0)
        optimizer.step()


@torch.enable_grad()
def sampled_fisher(
    probe: nn.Module, head: nn.Module, inputs: Tensor, batches: int, batch_size: int = BATCH
) -> Tensor:
    """Estimate the Fisher information as published, with labels drawn from the model's own softmax."""
    layers = _weighted_layers(probe)
    weights = [layer.weight for layer in layers]
    total = inputs.new_zeros(sum(len(layer.weight) for layer in layers))
    for _ in range(batches):
        rows = torch.randint(len(inputs), (batch_size,))
        logits = head(probe(inputs[rows]))
        sampled_labels = torch.multinomial(logits.detach().softmax(-1), 1)[:, 0]
        gradients = torch.autograd.grad(F.cross_entropy(logits, sampled_labels), weights)
        by_filter = [gradient.square().reshape(len(gradient), -1).mean(1) for gradient in gradients]
        total += torch.cat(by_filter)
    return total * batch_size / batches


@torch.enable_grad()
def exact_fisher(probe: nn.Module, head: nn.Module, inputs: Tensor) -> Tensor:
    """Compute the Fisher information over all examples and labels, in one backward pass a class.

    Batch norm is held at the statistics of `inputs`, so that each example has a gradient of its own.
    """
    layers = _weighted_layers(probe)
    with _frozen_statistics(probe, inputs), _recorded(layers) as (layer_inputs, layer_outputs):
        log_probabilities = head(probe(inputs)).log_softmax(-1)
    outputs = [layer_outputs[layer] for layer in layers]
    # Squaring the gradients turns these into the probabilities that weight each label.
    root_probabilities = (log_probabilities.detach() / 2).exp()
    class_objectives = (root_probabilities * log_probabilities).sum(0)

    total = inputs.new_zeros(sum(len(layer.weight) for layer in layers))
    for objectives in class_objectives.split(CLASSES_AT_ONCE):
        by_class = [torch.autograd.grad(objective, outputs, retain_graph=True) for objective in objectives]
        by_filter = []
        for index, layer in enumerate(layers):
            output_gradients = torch.stack([gradients[index] for gradients in by_class], 1)
            by_filter.append(_squared_gradients(layer, layer_inputs[layer], output_gradients))
        total += torch.cat(by_filter)
    return total / len(inputs)


@torch.no_grad()
def _squared_gradients(layer: Any, inputs: Tensor, output_gradients: Tensor) -> Tensor:
    """Each filter's mean squared weight gradient, summed over examples and classes.

    `inputs` is [examples, ...] and `output_gradients` is [examples, classes, filters, ...].
    """
    examples, classes, filters = output_gradients.shape[:3]
    gradients = output_gradients.reshape(examples, classes, filters, -1)
    if isinstance(layer, BatchNorm):
        standardised = F.batch_norm(inputs, layer.running_mean, layer.running_var, eps=layer.eps)
        scale_gradients = (gradients * standardised.reshape(examples, 1, filters, -1)).sum(-1)
        return scale_gradients.square().sum((0, 1))

    if isinstance(layer, nn.Linear):
        patches = inputs.unsqueeze(-1)
    else:
        patches = F.unfold(inputs, layer.kernel_size, layer.dilation, layer.padding, layer.stride)
    weights_per_filter, positions = patches.shape[1:]
    gradients = gradients.flatten(1, 2)
    if positions < weights_per_filter:
        # |g xᵀ|² = g (xᵀx) gᵀ, which spares the deep layers their examples' large weight gradients.
        squares = (gradients @ (patches.mT @ patches)) * gradients
    else:
        squares = (gradients @ patches.mT).square()
    by_filter = squares.sum(-1).view(-1, filters).sum(0)
    return by_filter.clamp_min(0) / weights_per_filter


def _weighted_layers(probe: nn.Module) -> list[Any]:
    return [module for module in probe.modules() if isinstance(module, nn.Conv2d | nn.Linear | BatchNorm)]


@contextmanager
def _frozen_statistics(probe: nn.Module, inputs: Tensor) -> Iterator[None]:
    """Evaluation mode, with every batch norm's statistics set to those of `inputs`."""
    norms = [layer for layer in _weighted_layers(probe) if isinstance(layer, BatchNorm)]
    with torch.no_grad(), _recorded(norms) as (norm_inputs, _):
        probe(inputs)
    for norm in norms:
        by_channel = norm_inputs[norm].movedim(1, -1).reshape(-1, norm.num_features)
        norm.running_var, norm.running_mean = torch.var_mean(by_channel, 0, correction=0)
    probe.eval()
    try:
        yield
    finally:
        probe.train()


@contextmanager
def _recorded(layers: list[Any]) -> Iterator[tuple[dict[nn.Module, Tensor], dict[nn.Module, Tensor]]]:
    """Two dicts, which a forward pass fills with each layer's input and its output."""
    inputs: dict[nn.Module, Tensor] = {}
    outputs: dict[nn.Module, Tensor] = {}

    def record(layer: nn.Module, arguments: tuple[Tensor, ...], output: Tensor) -> None:
        inputs[layer] = arguments[0]
        outputs[layer] = output

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(record))
        yield inputs, outputs
