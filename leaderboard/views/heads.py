"""The table of encoders by heads: a method's rows that differ only in their head, side by side."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from fewdiv.grouping import grouped
from fewdiv.identity.row import assignments, first_conflict

from ..reading.sources import load_checked
from ..rows.entries import Entry, build_entries
from ..rows.settings import Setting, suites_of_group
from .ranking import Title, accuracy_cell, data_notes, entry_row, like_settings
from .tables import Chosen, Column, Row, Table

# The column of a method whose options do not name its head.
UNNAMED_HEAD = "default"
NOTE = "Accuracy in percent, never ranked. A row is one version of an encoder, so an edited one has another."


@dataclass
class Encoder:
    """One version of a method, with one set of options but for those of its heads."""

    suffix: str  # what follows the method's name in its label
    heads: dict[str, Entry] = field(default_factory=dict)


def heads_view(chosen: Chosen) -> list[Table]:
    # The other views leave the shipped heads out, since each would be a row.
    shipped = chosen.sources.shipped + load_checked(chosen.sources.head_files)
    entries, _ = build_entries(replace(chosen.sources, shipped=shipped))
    return head_tables(chosen.selection.apply(entries))


def head_tables(entries: Sequence[Entry]) -> list[Table]:
    """A table for each set of suites on which a head was chosen."""
    encoders = []
    for alike in grouped(entries, _method_and_conditions).values():
        if any(_chose_head(entry) for entry in alike):
            by_owner = grouped(alike, lambda entry: entry.is_own)
            for is_own, of_owner in sorted(by_owner.items()):
                encoders += _encoders(of_owner, " (yours)" if is_own and len(by_owner) > 1 else "")
    chosen = [entry for encoder in encoders for entry in encoder.heads.values() if _chose_head(entry)]
    tables = []
    for title, settings in like_settings(chosen).items():
        tables += [_table(title, scope, encoders) for scope in _scopes(settings, chosen)]
    return tables


def _method_and_conditions(entry: Entry) -> tuple[str, str, str]:
    return entry.first.method, entry.first.budget, entry.first.split


def _chose_head(entry: Entry) -> bool:
    return "head" in entry.first.overrides


def _encoders(entries: Sequence[Entry], mark: str) -> list[Encoder]:
    """Sort one method's entries into encoders. Heads that were put on different code never share one."""
    # An option that only some of the heads have is theirs.
    shared = set.intersection(*(set(entry.version.options) for entry in entries)) - {"head"}
    versions: list[list[Entry]] = []
    for entry in sorted(entries, key=lambda entry: bool(entry.first.overrides)):
        for version in versions:
            if all(_is_same_code(entry, other) for other in version):
                version.append(entry)
                break
        else:
            versions.append([entry])

    encoders: dict[str, Encoder] = {}
    for number, version in enumerate(versions, 1):
        for entry in version:
            overrides = entry.first.overrides
            suffix = _in_brackets({name: overrides[name] for name in overrides.keys() & shared}) + mark
            if number > 1:
                suffix += f" (version {number})"
            of_head = {name: overrides[name] for name in overrides.keys() - shared - {"head"}}
            head = f"{entry.version.options.get('head', UNNAMED_HEAD)}{_in_brackets(of_head)}"
            encoders.setdefault(suffix, Encoder(suffix)).heads[head] = entry
    return [encoders[suffix] for suffix in sorted(encoders)]


def _is_same_code(a: Entry, b: Entry) -> bool:
    if (a.first.revision, a.first.supervised) != (b.first.revision, b.first.supervised):
        return False
    # A head's own file is no part of the encoder, and may gain another head between two runs.
    inputs = {name: digest for name, digest in a.first.inputs.items() if not name.endswith(".py")}
    return a.version.shares_code(b.version) and first_conflict(inputs, b.first.inputs) is None


def _in_brackets(overrides: Mapping[str, object]) -> str:
    return f"[{','.join(assignments(dict(overrides)))}]" if overrides else ""


def _scopes(settings: list[Setting], entries: Sequence[Entry]) -> Iterator[Sequence[Setting]]:
    """The sets of suites to take a mean over, the largest first."""
    # On `val`, suites of one training set share their episodes, which a mean would count twice.
    if settings[0].split == "val":
        yield from ([setting] for setting in settings)
        return
    covered = [tuple(setting for setting in settings if setting in entry.runs) for entry in entries]
    yield from sorted(filter(None, dict.fromkeys(covered)), key=len, reverse=True)


def _table(title: Title, scope: Sequence[Setting], encoders: Sequence[Encoder]) -> Table:
    found = [
        (encoder, heads)
        for encoder in encoders
        if (heads := {head: entry for head, entry in encoder.heads.items() if entry.seeds(scope)})
    ]
    transductive = {head for _, heads in found for head, entry in heads.items() if entry.first.transductive}
    names = sorted(
        {head for _, heads in found for head in heads}, key=lambda head: (head in transductive, head)
    )
    facts = Column.of("", *scope).facts
    columns = [Column(head, facts, transductive=head in transductive) for head in names]
    rows = [_row(encoder, heads, names, scope) for encoder, heads in found]
    suites = _suites(title, scope)
    notes = [NOTE, *data_notes(scope)]
    return Table(
        "heads",
        f"Heads. {suites}: {title.conditions}",
        columns,
        rows,
        notes,
        subject="Encoder",
        suites=suites,
    )


def _suites(title: Title, scope: Sequence[Setting]) -> str:
    if scope[0].stands_alone:
        return title.suites
    names = [setting.suite for setting in scope]
    if len(names) == 1:
        return f"Suite {names[0]}"
    if set(names) == set(suites_of_group(scope[0].group)):
        return f"{title.suites}, overall"
    return f"Mean of {', '.join(names)}"


def _row(encoder: Encoder, heads: dict[str, Entry], names: list[str], scope: Sequence[Setting]) -> Row:
    cells = [accuracy_cell(heads[head], scope) if head in heads else None for head in names]
    entry = next(iter(heads.values()))
    method = entry.first.method
    title = entry.submission.shown_title if entry.submission else method
    row = entry_row(entry, scope, cells)
    label, title = method + encoder.suffix, title + encoder.suffix
    return replace(row, label=label, title=title, transductive=False, status="")
