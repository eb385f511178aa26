"""A method bound to its options, training data and seed. Nothing here trains."""

import copy
from dataclasses import fields
from typing import Any

from ...cache.entries import Cache, Label
from ...cache.process_state import isolated
from ...cache.seeding import seeded
from ...contract.method import Method
from ...contract.options import NEUTRAL, plain_options
from ...contract.run import Run, work_key
from ...contract.training_data import training_data
from ...data.store import Store
from ...devices.choice import choose_device
from ...identity.reads import files_named, recording
from ...methods.heads.options import added_by_head, default_head, head_option_names
from ...methods.heads.table import loaded_head
from ...methods.source import MethodSource
from ...tasks.suites import Suite
from .settings import RunSettings


class Setup:
    """Everything that decides a fit. Of `suite`, a label-free method depends on the training data alone."""

    def __init__(
        self, source: MethodSource, store: Store, suite: Suite, settings: RunSettings, ways: int, seed: int
    ) -> None:
        self.source, self.store, self.ways, self.seed = source, store, ways, seed
        self.budget, self.device = settings.budget, choose_device(settings.device)
        label = Label(method=source.name, data=suite.train_data, fresh=settings.fresh)
        self.cache = Cache(settings.cache, label, settings.scratch)
        with isolated(source.set_on_import) as set_in_init:
            self.options = source.options(settings.budget, settings.options)
            with recording() as read_in_init:
                self.method = self.build()
            self.data = training_data(store, suite, settings.split, self.device, bool(self.method.supervised))

            of_head = head_option_names(source.cls, self.options)
            neutral = [field.name for field in fields(self.options) if field.metadata == NEUTRAL]
            own = _attributes(self.options, *of_head, *neutral)
            self.reads = source.reads | files_named(own.values()) | read_in_init
            # `__init__` is given every option, and may keep what follows from the head's.
            built = _attributes(self.method, "options", *neutral)
            # What a fit and its features depend on, whatever the data.
            self.recipe = work_key(source.code_key, own, built, list(self.reads.values()))
            self.key = work_key(self.recipe, self.data, ways, seed)
        # The method runs only inside `isolated(process_state)`.
        self.process_state = source.set_on_import | set_in_init

        self.head_reads = files_named(getattr(self.options, name) for name in of_head)
        if head := loaded_head(self.options):
            self.head_reads |= head.reads
        self.chose_head = "head" in (*settings.options, *source.fixed_options)

    @property
    def overrides(self) -> dict[str, Any]:
        """The options that differ from the budget's preset."""
        preset = plain_options(self.source.options(self.budget))
        preset.setdefault("head", default_head(self.source.cls))
        options = plain_options(self.options)
        if options.get("head", preset["head"]) != preset["head"]:  # another head has other defaults
            with_head = self.source.options(self.budget, {"head": options["head"]})
            added = set(added_by_head(type(with_head))) - {"head"}
            preset |= {name: value for name, value in plain_options(with_head).items() if name in added}
        return {name: value for name, value in options.items() if value != preset[name]}

    def build(self) -> Method:
        with seeded(self.device, self.seed, "init"):
            return self.source.build(copy.copy(self.options), self.device)

    def run(self, seed: int) -> Run:
        """A new one, for a piece of the method's work."""
        return Run(seed, self.device, self.ways, self.cache)


def _attributes(holder: object, *left_out: str) -> dict[str, Any]:
    return {name: value for name, value in vars(holder).items() if name not in left_out}
