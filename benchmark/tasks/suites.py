"""Suites: which factors of which data are tested, by which kind of task. Ours are in `suites.toml`.

A set that a user stored keeps its name, even if a later release gives that name to a suite or a group.
"""

import tomllib
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from pydantic import BaseModel

from ..data.catalog import catalog, name_taken
from ..data.labels import Split
from ..data.store import is_own, read_info, stored_names
from ..errors import InputError, unknown
from .kinds import DERIVED_KINDS, KINDS, FactorPartitions
from .task import TaskKind

# Each name for several suites, and what it gathers: values of `group`, and suites of other groups.
GROUPS = {
    "challenge": ("challenge",),
    "photos": ("photos", "cards-single", "cards-and"),
    "builtin": ("builtin",),
    "curated": ("curated",),
    "faces": ("faces",),
    "official": ("curated", "faces"),
    "controls": ("controls",),
    "all": ("builtin", "curated", "faces"),
}
_COUNTS = "none", "one", "two", "three", "four"
SUFFIXES = " or ".join(f"-{kind}" for kind in DERIVED_KINDS)


class Suite(BaseModel, frozen=True, extra="forbid"):
    name: str
    title: str = ""  # as a paper would print it; its -single and -and share it
    version: int
    group: str
    derived_group: str = "kinds"  # that of its other kinds of task
    derived_from: str = ""  # the suite of the published kind, if this is of another
    description: str
    data: str
    train_data: str
    test_factors: tuple[str, ...]
    val_factors: tuple[str, ...] = ()  # none means all, so that `val` does not tell which are tested
    # What `supervised-original` trains on; None means every factor that is not tested.
    train_factors: tuple[str, ...] | None = None
    task_kind: TaskKind = "pair"
    ways: int = 2
    queries: int = 5
    episodes: int = 1000

    @property
    def is_custom(self) -> bool:
        """Whether it is of a user's own data."""
        return self.group == "custom"

    @property
    def base_name(self) -> str:
        """The suite of the published kind that this one is derived from, or its own name."""
        return self.derived_from or self.name

    @property
    def kind(self) -> type[FactorPartitions]:
        """The class that says what its kind of task is."""
        return KINDS[self.task_kind]

    @property
    def fewest_shots(self) -> int:
        return self.kind.fewest_shots

    def data_for(self, split: Split) -> str:
        """The data set that episodes of this split are drawn from."""
        return self.data if split == "test" else self.train_data

    def factors_for(self, split: Split) -> tuple[str, ...]:
        """The factors that tasks of this split are about. None are named if they are about all."""
        return self.test_factors if split == "test" else self.val_factors

    def needs(self, split: Split) -> list[str]:
        """The data sets that a run on this split reads."""
        return list(dict.fromkeys([self.train_data, self.data_for(split)]))

    def name_clash(self) -> str | None:
        """Why this suite of ours cannot run here, if a user's own set has the name of its data."""
        return name_taken(self.data) if not self.is_custom and is_own(self.data) else None


def derived_suite(base: Suite, kind: TaskKind) -> Suite:
    """`base` with another kind of task."""
    if kind == "pair":
        return base
    if kind not in _possible_kinds(base):
        raise InputError(
            f"{base.name}-{kind} needs {_COUNTS[DERIVED_KINDS[kind].factor_count]} tested factors, and "
            f"{base.name} has {_COUNTS[len(base.test_factors)]}. Use {base.name}-single."
        )
    changes = {
        "name": f"{base.name}-{kind}",
        "group": base.group if base.is_custom else base.derived_group,
        "derived_from": base.name,
        "description": f"{base.description}: {DERIVED_KINDS[kind].summary}",
        "task_kind": kind,
        "ways": DERIVED_KINDS[kind].only_ways or base.ways,
    }
    return base.model_copy(update=changes)


def _possible_kinds(base: Suite) -> list[TaskKind]:
    return [name for name, kind in DERIVED_KINDS.items() if kind.factor_count <= len(base.test_factors)]


def _with_derived(bases: list[Suite]) -> list[Suite]:
    return bases + [derived_suite(base, kind) for base in bases for kind in _possible_kinds(base)]


@cache
def declared_suites() -> dict[str, Suite]:
    """All of our suites by name: those of the published kind, and then their -single and -and."""
    declared = tomllib.loads(Path(__file__).with_name("suites.toml").read_text(encoding="utf-8"))
    bases = [
        Suite.model_validate({"name": name, "train_data": fields["data"], **fields})
        for name, fields in declared.items()
    ]
    return {suite.name: suite for suite in _with_derived(bases)}


def custom_suite_names() -> list[str]:
    """The sets that the user stored."""
    return [name for name in stored_names() if name not in catalog() or is_own(name)]


def custom_suite(name: str) -> Suite:
    """The suite of one of `custom_suite_names()`."""
    info = read_info(name)
    return Suite(
        name=name,
        version=1,
        group="custom",
        description="Your own data",
        data=name,
        train_data=name,
        test_factors=info.test_factors,
        val_factors=info.val_factors,
    )


def custom_suites() -> list[Suite]:
    """The suites of every kind that the user's own sets have."""
    return _with_derived([custom_suite(name) for name in custom_suite_names()])


def listed_suites() -> list[Suite]:
    """What `fewdiv list suites` shows: `challenge`, `photos`, and every suite of the published kind."""
    custom_names = custom_suite_names()
    published = [suite for suite in declared_suites().values() if suite.task_kind == "pair"]
    ours = [
        suite
        for suite in dict.fromkeys(group_suites("challenge") + group_suites("photos") + published)
        if suite.name not in custom_names and suite.data not in custom_names
    ]
    return ours + [custom_suite(name) for name in custom_names]


def _split_name(name: str) -> tuple[str, TaskKind]:
    """The base suite and the kind that a name spells."""
    for kind in DERIVED_KINDS:
        if name.endswith(f"-{kind}"):
            return name.removesuffix(f"-{kind}"), kind
    return name, "pair"


def _is_declared_base(name: str) -> bool:
    return name in declared_suites() and declared_suites()[name].task_kind == "pair"


def get_suite(name: str) -> Suite:
    custom_names = custom_suite_names()
    if name in custom_names:
        return custom_suite(name)
    base, kind = _split_name(name)
    if base in custom_names:
        return derived_suite(custom_suite(base), kind)
    if _is_declared_base(base):
        return derived_suite(declared_suites()[base], kind)
    if name in GROUPS:
        raise InputError(f"'{name}' is a group. Name one suite, such as {group_suites(name)[0].name}.")
    # The error lists only the suites of the kind that was asked for.
    bases = {*filter(_is_declared_base, declared_suites()), *custom_names}
    if kind != "pair":
        raise unknown("suite", name, [f"{each}-{kind}" for each in bases])
    raise InputError(
        f"{unknown('suite', name, {*bases, *GROUPS})} A suite's name may also end in {SUFFIXES}."
    )


def is_group(name: str) -> bool:
    return name in GROUPS and name not in custom_suite_names()


def is_reserved(name: str) -> bool:
    """Whether a new set cannot take this name, because it already stands for something else."""
    custom_names = custom_suite_names()
    if name in custom_names:
        return False
    base, _ = _split_name(name)
    return name in catalog() or name in GROUPS or _is_declared_base(base) or base in custom_names


def group_suites(group: str) -> list[Suite]:
    return [suite for suite in declared_suites().values() if {suite.group, suite.name} & set(GROUPS[group])]


def select_suites(names: Iterable[str | Suite]) -> list[tuple[Suite, bool]]:
    """The suites that names and groups stand for, each with whether it was asked for by name."""
    chosen: dict[Suite, bool] = {}
    for name in names:
        if isinstance(name, Suite):
            chosen[name] = True
        elif is_group(name):
            for suite in group_suites(name):
                chosen.setdefault(suite, False)
        else:
            chosen[get_suite(name)] = True
    if not chosen:
        raise InputError("No suite was named. Try `--suite builtin`; `fewdiv list suites` shows them all.")
    return list(chosen.items())
