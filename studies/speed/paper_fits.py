"""The fits that measure the `paper` presets, on noise in the shape of the published data sets."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from fewdiv import Run, TrainingData
from fewdiv.baselines import cactus_dc, meta_gmvae, psco, ptft, usl
from fewdiv.contract.stand_in import StandIn
from fewdiv.dress import fdae, lsd
from fewdiv.methods.registry import find_method
from fewdiv.tasks.partitions import LabelPartitions
from fewdiv.toolkit import Training
from fewdiv.toolkit.maml.training import meta_training

CELEBA = StandIn.of("celeba")


@dataclass(frozen=True)
class TrialFit:
    """A shipped method on a stand-in."""

    method: str
    stand_in: StandIn
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def title(self) -> str:
        return " ".join([self.method, *(f"{name}={value}" for name, value in self.options.items())])

    def first_training(self, budget: str, device: torch.device) -> Training:
        """Build the training that the fit starts with, without the stages that come before it."""
        source = find_method(self.method)
        method: Any = source.build(source.options(budget, self.options), device)
        run, data = Run(device=device), self.stand_in.noise(device)
        match self.method:
            case "dress":
                return _encoder_training(run, data, method.options.recipe(data))
            case "cactus-dc":
                *settings, schedule = method.training_settings(data)
                return cactus_dc.DeepCluster(run, data, *settings).training(schedule, clustering=False)
            case "ptft":
                return ptft.simclr_training(run, data, *method.training_settings(data))[1]
            case "psco":
                return psco.psco_training(run, data, *method.training_settings(data))[1]
            case "meta-gmvae":
                return meta_gmvae.gmvae_training(run, data, *method.training_settings(data))[1]
            case "usl":
                labels, levels = usl.labels_of(data, method.options.factors)
                return usl.usl_training(run, data, labels, levels, *method.training_settings(data))
        # What a meta-step costs hardly depends on the partitions, so any will do.
        partitions = LabelPartitions([np.arange(len(data)) % run.ways])
        return meta_training(run, data, partitions, method.learner_options(data))


def _encoder_training(run: Run, data: TrainingData, recipe: fdae.FdaeRecipe | lsd.LsdRecipe) -> Training:
    if isinstance(recipe, fdae.FdaeRecipe):
        return fdae.fdae_training(run, data, fdae.Fdae(recipe))
    # What a step costs does not depend on the moments' values, so the VAE is not needed.
    side = recipe.image_size // lsd.DOWNSCALE
    moments = np.broadcast_to(np.float32(1), (len(data), 2, lsd.LATENT_CHANNELS, side, side))
    return lsd.lsd_training(run, data, lsd.Lsd(recipe), moments if recipe.latent else None)


# Every kind of training step that a `paper` preset has. The baselines' are largest on faces, and
# `random-partitions` stands for the meta-training of every method that has one.
PAPER_FITS = [
    TrialFit("random-partitions", CELEBA),
    TrialFit("random-partitions", CELEBA, {"precision": "bfloat16"}),
    TrialFit("dress", StandIn.of("shapes3d")),
    TrialFit("dress", StandIn.of("mpi3d")),
    TrialFit("dress", StandIn.of("causal3d")),
    TrialFit("dress", CELEBA),
    TrialFit("cactus-dc", CELEBA),
    *(TrialFit(name, data) for name in ("ptft", "psco") for data in (StandIn.of("shapes3d"), CELEBA)),
    TrialFit("meta-gmvae", CELEBA),
    TrialFit("usl", CELEBA),
]
