"""The accuracy tables: which results share one, their intervals, bold and ranks."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from fewdiv.results.statistics import Estimate, estimate
from fewdiv.tasks.suites import declared_suites

from .entries import Entry, grouped, paired_seeds
from .settings import GROUP_TITLES, RANKED_SEEDS, Setting
from .tables import Cell, Column, Row, Table

OVERALL = "Overall"


def like_settings(entries: Sequence[Entry]) -> dict[str, list[Setting]]:
    """By title, the settings that can stand side by side in one table, a suite each."""
    uses = Counter(setting for entry in entries for setting in entry.runs)
    tables = {}
    for title, settings in grouped(sorted(uses, key=lambda setting: setting.order), _title).items():
        layers: list[list[Setting]] = []
        for setting in sorted(settings, key=lambda setting: -uses[setting]):
            layer = next((each for each in layers if not any(_clash(setting, other) for other in each)), None)
            if layer is None:
                layers.append([setting])
            else:
                layer.append(setting)
        for number, layer in enumerate(layers, 1):
            name = title if len(layers) == 1 else f"{title}, data or suite version {number} of {len(layers)}"
            tables[name] = sorted(layer, key=lambda setting: setting.order)
    return tables


def _title(setting: Setting) -> str:
    name = f" {setting.suite}" * (setting.group == "custom")
    return f"{GROUP_TITLES[setting.group]}{name}: {setting.conditions}"


def _copies(setting: Setting) -> dict[str, str]:
    return {setting.train_data: setting.train_fingerprint, setting.data: setting.data_fingerprint}


def _clash(a: Setting, b: Setting) -> bool:
    copies = _copies(b)
    return a.suite == b.suite or any(copies.get(data, each) != each for data, each in _copies(a).items())


def _absent_suites(settings: list[Setting]) -> list[str]:
    """Of the group that `settings` are in."""
    group, present = settings[0].group, {setting.suite for setting in settings}
    return [name for name, suite in declared_suites().items() if suite.group == group and name not in present]


def scopes(settings: list[Setting]) -> list[tuple[Column, list[Setting]]]:
    """A column for each suite, and one for their mean if they make up a whole group."""
    columns = [(Column.of(setting.suite, setting), [setting]) for setting in settings]
    # On `val`, suites of one training set share their episodes, which a mean would count twice.
    if len(settings) > 1 and not _absent_suites(settings) and settings[0].split == "test":
        columns.append((Column.of(OVERALL, *settings), settings))
    return columns


def accuracy_of(entry: Entry, settings: Sequence[Setting]) -> Estimate:
    scores = entry.scores(settings, entry.counted_seeds(settings))
    return estimate(scores, over_seeds=not entry.missing_seeds(settings))


def accuracy_cell(entry: Entry, settings: Sequence[Setting]) -> Cell | None:
    return Cell.of(accuracy_of(entry, settings), entry.status(settings)) if entry.seeds(settings) else None


def entry_row(entry: Entry, settings: Sequence[Setting], cells: list[Cell | None]) -> Row:
    """Grouped and marked by what the method declared on these settings."""
    present = [setting for setting in settings if setting in entry.runs]
    results = [result for setting in present for result in entry.runs[setting].values()]
    if any(result.supervised for result in results):
        track = "supervised"
    else:
        track = "external-data" if any(result.external_data for result in results) else "label-free"
    statuses = {entry.status([setting]) for setting in present}
    status = "ranked" if "ranked" in statuses else statuses.pop()
    transductive = any(result.transductive for result in results)
    return Row(entry.label, track, cells, transductive, status, entry=entry)


def data_notes(settings: Sequence[Setting]) -> list[str]:
    copies = {data: each for setting in settings for data, each in _copies(setting).items()}
    versions = "/".join(str(version) for version in sorted({setting.suite_version for setting in settings}))
    notes = [f"Suite version {versions}; data {', '.join(f'{d} {f[:8]}' for d, f in copies.items())}."]
    if settings[0].partial:
        notes.append("Run on a part of the data: not comparable with results on the whole.")
    if settings[0].budget == "quick":
        notes.append("A reduced training budget: not comparable with published numbers.")
    return notes


def accuracy_table(view: str, title: str, settings: list[Setting], entries: Sequence[Entry]) -> Table:
    columns = scopes(settings)
    rows = {
        entry: entry_row(entry, settings, [accuracy_cell(entry, scope) for _, scope in columns])
        for entry in entries
    }
    for rivals in grouped(entries, lambda entry: rows[entry].track).values():
        for place, (_, scope) in enumerate(columns):
            cells = {entry: rows[entry].cells[place] for entry in rivals}
            ranked = {entry: cell for entry, cell in cells.items() if cell and cell.status == "ranked"}
            means = {entry: round(float(cell.value), 9) for entry, cell in ranked.items()}
            for entry in _leaders(means, scope):
                rows[entry].cells[place] = replace(ranked[entry], bold=True)
            if scope == settings:
                for entry, mean in means.items():
                    rows[entry] = replace(rows[entry], rank=1 + sum(other > mean for other in means.values()))
    notes = ["Accuracy in percent.", _ranking_rule(settings), *data_notes(settings)]
    return Table(view, title, [column for column, _ in columns], sorted(rows.values(), key=_row_order), notes)


def _ranking_rule(settings: list[Setting]) -> str:
    if reason := settings[0].why_unranked:
        return f"Never ranked ({reason})."
    rule = f"A ranked entry needs seeds {', '.join(map(str, RANKED_SEEDS[settings[0].budget]))}."
    if len(settings) > 1 and (absent := _absent_suites(settings)):
        rule += f" No overall score or rank without {', '.join(absent)}."
    return rule


def _leaders(means: dict[Entry, float], scope: list[Setting]) -> list[Entry]:
    """The best, and those that a paired test cannot tell from it."""
    if not means:
        return []
    best = max(means, key=means.__getitem__)

    def beaten(entry: Entry) -> bool:
        counted = {*best.counted_seeds(scope)} & {*entry.counted_seeds(scope)}
        if not (seeds := [seed for seed in paired_seeds(best, entry, scope) if seed in counted]):
            return False
        gap = estimate(best.scores(scope, seeds) - entry.scores(scope, seeds), over_seeds=True)
        return gap.mean > 0 and gap.differs_from_zero

    return [entry for entry in means if not beaten(entry)]


def _row_order(row: Row) -> tuple:
    values = [float(cell.value) for cell in row.cells if cell]
    standing = ["ranked", "provisional", "variant", "unranked"].index(row.status)
    return row.rank is None, row.rank, standing, -len(values), -sum(values), row.label


def _present(entries: Sequence[Entry], settings: Sequence[Setting]) -> list[Entry]:
    return [entry for entry in entries if any(setting in entry.runs for setting in settings)]


def accuracy_tables(entries: Sequence[Entry]) -> list[Table]:
    methods = [entry for entry in entries if not entry.ablation_of]
    return [
        accuracy_table("accuracy", title, settings, _present(methods, settings))
        for title, settings in like_settings(methods).items()
    ]


def ablation_tables(entries: Sequence[Entry]) -> list[Table]:
    """Each method beside its ablations, on the suites that they were run on."""
    tables = []
    for parent, ablations in grouped(entries, lambda entry: entry.ablation_of).items():
        if parent:
            family = [entry for entry in entries if entry.first.method == parent or entry in ablations]
            tables += [
                accuracy_table("ablations", f"Ablations of {parent}. {title}", like, _present(family, like))
                for title, like in like_settings(ablations).items()
            ]
    return tables
