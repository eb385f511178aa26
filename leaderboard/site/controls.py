"""What the site's controls choose between, and the plain words that go with each table."""

from fewdiv.data.catalog import catalog
from fewdiv.tasks.kinds import DERIVED_KINDS
from fewdiv.tasks.suites import declared_suites

from ..views.tables import Table

# Each control's name in a page's address, and its label. A later one offers what the earlier ones leave.
CONTROLS = {
    "suites": "Suites",
    "suite": "Suite",
    "data": "Training data",
    "shots": "Shots",
    "budget": "Budget",
}

TRACK_MEANINGS = {
    "label-free": "learned from the training images alone, or not at all",
    "external-data": "uses weights that were pretrained on other images",
    "supervised": "was given labels, or cannot show that it was not",
    "reported": "as printed in the DRESS paper",
}
_BUDGET_MEANINGS = {
    "smoke": "seconds of training, to test the wiring",
    "quick": "small models, minutes on a CPU",
    "long": "up to half an hour of one core",
    "paper": "the method's full, published size",
}


def choices(table: Table) -> dict[str, str]:
    """The value of each control that shows this table. It shows with any value of the others."""
    facts = table.facts
    chosen = {name: str(facts[name]) for name in ("shots", "budget") if facts.get(name)}
    if table.suites:
        remarks = {"partial data": facts.get("partial"), "val split": facts.get("split") == "val"}
        chosen["suites"] = ", ".join([table.suites, *(remark for remark, holds in remarks.items() if holds)])
    elif table.scatter:
        chosen["suite"] = facts["suite"]
    elif "train_data" in facts:
        chosen["data"] = facts["train_data"]
    return chosen


def terms(table: Table) -> dict[str, str]:
    """What the words in a table's title and headings mean."""
    facts = table.facts
    meanings = {}
    if facts.get("shots") and "ways" in facts:
        ways, shots = facts["ways"], facts["shots"]
        images = "1 labelled image" if shots == 1 else f"{shots} labelled images"
        meanings[f"{ways}-way {shots}-shot"] = f"{ways} classes, {images} of each"
    if "budget" in facts:
        meanings[facts["budget"]] = _BUDGET_MEANINGS[facts["budget"]]
    if facts.get("split") == "val":
        meanings["val"] = "the episodes for tuning"
    for column in table.columns:
        suite = declared_suites().get(column.facts.get("suite", ""))
        if suite and column.facts.get("group") != "custom" and suite.task_kind in DERIVED_KINDS:
            meanings[suite.task_kind] = DERIVED_KINDS[suite.task_kind].meaning
    if facts.get("partial") and facts.get("data") in catalog():
        meanings["partial data"] = f"a part of {catalog()[facts['data']].title}"
    return meanings
