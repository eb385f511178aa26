"""Turning rows into tables. `catalog.py` lists the views."""
