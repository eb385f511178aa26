"""The packing of a result's integers, which it shares with the tasks' codes."""

from ..tasks.packing import pack as pack
from ..tasks.packing import unpack as unpack
