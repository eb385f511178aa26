"""The table of encoders by heads: a method's rows that differ only in their head, side by side."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fewdiv.grouping import grouped
from fewdiv.identity.row import assignments, first_conflict

from ..reading.sources import load_checked
from ..rows.entries import Entry, build_entries
from ..rows.settings import Setting, suites_of_group
from .ranking import Title, accuracy_cell, data_notes, entry_row, first_fit, like_settings
from .tables import Chosen, Column, Row, Table

# The column of a method whose options do not name its head.
UNNAMED_HEAD = "default"
NOTE = "Accuracy in percent, never ranked. A row is one version of an encoder, so an edited one has another."

# One version of a method, with one set of options but for those of its heads: its entries by head.
Encoder = dict[str, Entry]


def heads_view(chosen: Chosen) -> list[Table]:
    """Make a table for each set of suites on which a head was chosen."""
    # The other views leave the shipped heads out, since each would be a row.
    shipped = chosen.sources.shipped + load_checked(chosen.sources.head_files)
    entries = chosen.selection.apply(build_entries(replace(chosen.sources, shipped=shipped))[0])
    encoders: list[tuple[str, Encoder]] = []
    for alike in grouped(
        entries, lambda entry: (entry.first.method, entry.first.budget, entry.first.split)
    ).values():
        if any("head" in entry.first.overrides for entry in alike):
            by_owner = grouped(alike, lambda entry: entry.is_own)
            for is_own, of_owner in sorted(by_owner.items()):
                encoders += _encoders(of_owner, " (yours)" if is_own and len(by_owner) > 1 else "")
    varied = [entry for _, heads in encoders for entry in heads.values() if "head" in entry.first.overrides]
    tables = []
    for title, settings in like_settings(varied).items():
        tables += [_table(title, scope, encoders) for scope in _scopes(settings, varied)]
    return tables


def _encoders(entries: Sequence[Entry], mark: str) -> list[tuple[str, Encoder]]:
    """Sort one method's entries into encoders, each with what follows the method's name in its label."""
    # An option that only some of the heads have is theirs.
    shared = set.intersection(*(set(entry.version.options) for entry in entries)) - {"head"}
    presets_first = sorted(entries, key=lambda entry: bool(entry.first.overrides))
    encoders: dict[str, Encoder] = defaultdict(dict)
    for number, version in enumerate(first_fit(presets_first, _is_same_code), 1):
        for entry in version:
            overrides = entry.first.overrides
            suffix = _in_brackets(overrides, overrides.keys() & shared) + mark
            if number > 1:
                suffix += f" (version {number})"
            head = entry.version.options.get("head", UNNAMED_HEAD)
            encoders[suffix][f"{head}{_in_brackets(overrides, overrides.keys() - shared - {'head'})}"] = entry
    return sorted(encoders.items())


def _is_same_code(a: Entry, b: Entry) -> bool:
    if (a.first.revision, a.first.supervised) != (b.first.revision, b.first.supervised):
        return False
    # A head's own file is no part of the encoder, and may gain another head between two runs.
    inputs = {name: digest for name, digest in a.first.inputs.items() if not name.endswith(".py")}
    return a.version.shares_code(b.version) and first_conflict(inputs, b.first.inputs) is None


def _in_brackets(overrides: Mapping[str, object], names: set[str]) -> str:
    return f"[{','.join(assignments({name: overrides[name] for name in names}))}]" if names else ""


def _scopes(settings: list[Setting], entries: Sequence[Entry]) -> Sequence[Sequence[Setting]]:
    """The sets of suites to take a mean over, the largest first."""
    # On `val`, suites of one training set share their episodes, which a mean would count twice.
    if settings[0].split == "val":
        return [[setting] for setting in settings]
    covered = [tuple(setting for setting in settings if setting in entry.runs) for entry in entries]
    return sorted(filter(None, dict.fromkeys(covered)), key=len, reverse=True)


def _table(title: Title, scope: Sequence[Setting], encoders: Sequence[tuple[str, Encoder]]) -> Table:
    found = [
        (suffix, {head: each for head, each in heads.items() if each.seeds(scope)})
        for suffix, heads in encoders
    ]
    transductive = {head for _, heads in found for head, entry in heads.items() if entry.first.transductive}
    names = sorted(
        {head for _, heads in found for head in heads}, key=lambda head: (head in transductive, head)
    )
    facts = Column.of("", *scope).facts
    columns = [Column(head, facts, transductive=head in transductive) for head in names]
    rows = [_row(suffix, heads, names, scope) for suffix, heads in found if heads]
    suites, notes = _suites(title, scope), [NOTE, *data_notes(scope)]
    table = Table("heads", f"Heads. {suites}: {title.conditions}", columns, rows, notes)
    return replace(table, subject="Encoder", suites=suites)


def _suites(title: Title, scope: Sequence[Setting]) -> str:
    if scope[0].stands_alone:
        return title.suites
    names = [setting.suite for setting in scope]
    if len(names) == 1:
        return f"Suite {names[0]}"
    if set(names) == set(suites_of_group(scope[0].group)):
        return f"{title.suites}, overall"
    return f"Mean of {', '.join(names)}"


def _row(suffix: str, heads: Encoder, names: list[str], scope: Sequence[Setting]) -> Row:
    cells = [accuracy_cell(heads[head], scope) if head in heads else None for head in names]
    entry = next(iter(heads.values()))
    method = entry.first.method
    title = entry.submission.shown_title if entry.submission else method
    row = entry_row(entry, scope, cells)
    return replace(row, label=method + suffix, title=title + suffix, transductive=False, status="")
