"""Stored work, and the keys that say whether it can be reused."""
