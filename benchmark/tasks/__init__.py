"""Suites, partitions and episodes. Nothing here needs torch or images."""
