"""Pretrained vision models as methods: `hf:ID`, `hf:ID@COMMIT`, `hf:FOLDER` and `timm:ID`."""

from .method import backbone_class, parse_address

__all__ = ["backbone_class", "parse_address"]
