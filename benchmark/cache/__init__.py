"""Stored work, seeding, and torch's settings."""
