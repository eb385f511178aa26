from .codes import pack as pack
from .codes import unpack as unpack
