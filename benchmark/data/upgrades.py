"""Upgrades of a store's `store.json` and of an export's `fewdiv.json`, whose formats changed alike."""

from typing import Any


def _unchanged(fields: dict[str, Any]) -> dict[str, Any]:
    """The next format only added optional fields."""
    return fields


def _with_val_factors(fields: dict[str, Any]) -> dict[str, Any]:
    """Format 3 names the factors that `val` asks about. An empty list stands for all."""
    return fields | {"val_factors": fields.get("test_factors") if fields.get("val_is_tested") else []}


STORE_UPGRADES = EXPORT_UPGRADES = {1: _unchanged, 2: _with_val_factors}
