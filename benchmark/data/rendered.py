from .catalog import RENDERED as RENDERED
