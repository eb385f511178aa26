"""The fit that labels a user's images: a suite's, or one on those images themselves."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..contract.method import Method
from ..data.catalog import open_store
from ..data.labels import Split
from ..data.store import Kind, Store, StoreInfo
from ..devices import choose_device
from ..errors import InputError, MissingData
from ..methods.registry import find_method, reloaded
from ..methods.source import MethodSource
from ..own_data.given_images import ReadImages
from ..progress import note
from ..tasks.suites import Suite, get_suite
from .fitting import Fit, Setup, fit_method, is_fitted
from .planning import checked_declarations
from .settings import RunSettings

GIVEN = "the given images"
_NO_SUITE = Suite(
    name=GIVEN, version=1, group="custom", description="", data=GIVEN, train_data=GIVEN, test_factors=()
)


class _GivenStore(Store):
    """The given images in a store's shape, as far as a label-free fit looks."""

    def __init__(self, read: ReadImages, kind: Kind) -> None:
        self._given = read.pixels
        self.content_key = read.digest
        self.info = StoreInfo.model_construct(name=GIVEN, kind=kind, concepts=None)

    def training_pixels(self, split: Split) -> tuple[Any, np.ndarray]:
        return self._given, np.arange(len(self._given))


class FitPlan(NamedTuple):
    """A method and its settings, checked before any image is read."""

    source: MethodSource
    settings: RunSettings
    suite: Suite | None

    @classmethod
    def of(cls, method: Any, suite: str | Suite | None, seed: int, **given: Any) -> "FitPlan":
        """`given` are more arguments of `RunSettings.parse`."""
        settings = RunSettings.parse(seeds=[seed], **given)
        choose_device(settings.device)
        suite = get_suite(suite) if isinstance(suite, str) else suite
        if suite and (clash := suite.name_clash()):
            raise MissingData(f"The suite {suite.name} cannot be used: {clash}")
        source = reloaded(find_method(method))
        needs_labels = checked_declarations(source, settings)["supervised"]
        if needs_labels and suite is None:
            raise InputError(
                f"{source.name} trains on labelled images, so it needs a suite's. Name one with --suite; "
                "`fewdiv data add` makes one of your own."
            )
        return cls(source, settings, suite)

    @property
    def stored_size(self) -> int | None:
        """The side at which the suite's images are stored, if there is a suite."""
        return open_store(self.suite.train_data).info.image_size if self.suite else None

    def fit_on_suite(self, ways: int | None) -> Fit:
        """Take the fit that `fewdiv eval` uses for the suite, and train it if it is not stored."""
        assert self.suite
        store, (seed,) = open_store(self.suite.train_data), self.settings.seeds
        return _fit(Setup(self.source, store, self.suite, self.settings, ways or self.suite.ways, seed))

    def setup_on_images(self, read: ReadImages, kind: Kind, ways: int) -> Setup:
        return Setup(
            self.source, _GivenStore(read, kind), _NO_SUITE, self.settings, ways, *self.settings.seeds
        )

    def fit_on_images(self, read: ReadImages, kind: Kind, ways: int) -> Fit:
        try:
            return _fit(self.setup_on_images(read, kind, ways))
        except InputError as error:
            raise InputError(
                f"{self.source.name} could not be fitted on the {len(read.pixels):,} given images. {error} "
                "To take a fit on other images, name their suite, as in `--suite room-object`."
            ) from None


def _fit(setup: Setup) -> Fit:
    if setup.source.cls.fit is not Method.fit and not is_fitted(setup):
        note(f"Fitting {setup.source.name} on {setup.data.name} ({setup.budget} budget, {setup.device})")
    return fit_method(setup)


def load_method(
    name: Any,
    suite: str | Suite,
    *,
    budget: str = "quick",
    seed: int = 0,
    ways: int | None = None,
    options: Mapping[str, Any] | None = None,
    device: Any = "auto",
) -> Method:
    """Give a method as `fewdiv eval` fits it for a suite. It is trained now unless that fit is stored.

    Args:
        name: a name, a submission's folder, "FILE.py:Class", "hf:ID" or a class.
        suite: the suite whose training images it is fitted on.
        budget, seed, options, device: as in `fewdiv.evaluate`.
        ways: the number of classes, which a MAML learner is built for; by default the suite's.

    Returns:
        The fitted instance, for `fewdiv.predict` or for its own `predict` and `embed`. Those two take images
        of the side `options.image_size`, or else `stored_size`.

    Example:
        >>> method = fewdiv.load_method("facet", "room-object")
        >>> fewdiv.predict(method, "examples", "photographs")
    """
    plan = FitPlan.of(name, suite, seed, budget=budget, ways=ways, options=options, device=device)
    if plan.suite is None:
        raise InputError("load_method needs the suite to fit on. `fewdiv list suites` shows them.")
    fit = plan.fit_on_suite(ways)
    vars(fit.method)["stored_size"] = plan.stored_size
    return fit.method
