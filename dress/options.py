"""DRESS's options, and the encoder recipe that they select."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from fewdiv import TrainingData
from fewdiv.toolkit import Count, LearnerOptions, Steps

from . import fdae, lsd
from .concepts import count_concepts

# The published code length is 100 on MPI3D, the one data set with 7 concepts, and 80 elsewhere.
PUBLISHED_CODE_LENGTHS = {("curated", 7): 100}


@dataclass(kw_only=True)
class DressOptions(LearnerOptions):
    """The defaults are the published settings. None leaves a value to the encoder's recipe or the data."""

    encoder: Literal["auto", "fdae", "lsd"] = "auto"
    encoder_size: Literal["tiny", "small", "published"] = "published"
    encoder_steps: Steps | None = None
    encoder_batch: Annotated[int, Field(ge=2)] | None = None
    concepts: Annotated[int, Field(ge=2, le=64)] | None = None
    vae: Path | None = None  # a local copy of LSD's VAE
    components: Count = 40  # of each FDAE code
    clusters: Annotated[int, Field(ge=2)] = 200
    pool_concepts: bool = False  # one clustering shared by all concepts, as in the authors' code

    def uses_slots(self, data: TrainingData) -> bool:
        return self.encoder == "lsd" or (self.encoder == "auto" and data.kind == "faces")

    def recipe(self, data: TrainingData) -> fdae.FdaeRecipe | lsd.LsdRecipe:
        base = lsd.RECIPES[self.encoder_size] if self.uses_slots(data) else fdae.RECIPES[self.encoder_size]
        steps = base.schedule.steps if self.encoder_steps is None else self.encoder_steps
        schedule = replace(base.schedule, steps=steps, batch=self.encoder_batch or base.schedule.batch)
        if base is fdae.PUBLISHED:
            base = replace(
                base,
                code_length=PUBLISHED_CODE_LENGTHS.get((data.kind, data.concepts or 0), base.code_length),
            )
        return replace(base, schedule=schedule, concepts=self.concepts or count_concepts(data))
