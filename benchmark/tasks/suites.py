"""Suites: which factors of which data are tested. Ours are declared in `suites.toml`."""

import tomllib
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from pydantic import BaseModel

from ..data.labels import Split
from ..data.store import read_info, stored_names
from ..errors import InputError, unknown


class Suite(BaseModel, frozen=True, extra="forbid"):
    name: str
    version: int
    group: str
    description: str
    data: str
    train_data: str
    test_factors: tuple[str, ...]
    # What `supervised-original` trains on; None means every factor that is not tested.
    train_factors: tuple[str, ...] | None = None
    ways: int = 2
    queries: int = 5
    episodes: int = 1000

    def data_for(self, split: Split) -> str:
        """The data set that episodes of this split are drawn from."""
        return self.data if split == "test" else self.train_data

    def needs(self, split: Split) -> list[str]:
        return list(dict.fromkeys([self.train_data, self.data_for(split)]))


# Each name for several suites, and the `group` values that it gathers.
GROUPS = {
    "builtin": ("builtin",),
    "curated": ("curated",),
    "faces": ("faces",),
    "official": ("curated", "faces"),
    "controls": ("controls",),
    "all": ("builtin", "curated", "faces"),
}


@cache
def declared_suites() -> dict[str, Suite]:
    declared = tomllib.loads(Path(__file__).with_name("suites.toml").read_text(encoding="utf-8"))
    return {
        name: Suite.model_validate({"name": name, "train_data": fields["data"], **fields})
        for name, fields in declared.items()
    }


def custom_suite_names() -> list[str]:
    ours = {suite.data for suite in declared_suites().values()}
    return [name for name in stored_names() if name not in ours]


def get_suite(name: str) -> Suite:
    if name in declared_suites():
        return declared_suites()[name]
    if name in GROUPS:
        raise InputError(f"'{name}' is a group. Name one suite, such as {group_suites(name)[0].name}.")
    if name not in custom_suite_names():
        raise unknown("suite", name, [*declared_suites(), *custom_suite_names(), *GROUPS])
    info = read_info(name)
    return Suite(
        name=name,
        version=1,
        group="custom",
        description="Your own data",
        data=name,
        train_data=name,
        test_factors=info.test_factors,
    )


def group_suites(group: str) -> list[Suite]:
    return [suite for suite in declared_suites().values() if suite.group in GROUPS[group]]


def select_suites(names: Iterable[str | Suite]) -> list[tuple[Suite, bool]]:
    """The suites that names and groups stand for, each with whether it was asked for by name."""
    chosen: dict[Suite, bool] = {}
    for name in names:
        if isinstance(name, Suite):
            chosen[name] = True
        elif name in GROUPS:
            for suite in group_suites(name):
                chosen.setdefault(suite, False)
        else:
            chosen[get_suite(name)] = True
    if not chosen:
        raise InputError("No suite was named. Try `--suite builtin`; `fewdiv list suites` shows them all.")
    return list(chosen.items())
