"""Fitting, caching, scoring and result files."""
