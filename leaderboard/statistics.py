"""Moved to `fewdiv.results.statistics`."""

from fewdiv.results.statistics import estimate as estimate
