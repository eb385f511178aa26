"""A `Reader` for each data set that has files. Its name is that in the catalog, less case and hyphens."""

from .base import Reader
from .challenge import Blood, Cards, Cars3D, Sprites
from .controls import CifarFS, MiniImageNet, Omniglot
from .curated import MPI3D, Causal3D, Shapes3D, SmallNORB
from .faces import LFWA, CelebA

READERS: list[type[Reader]] = [Cards, Blood, Sprites, Cars3D, SmallNORB, Shapes3D, Causal3D, MPI3D]
READERS += [CelebA, LFWA, Omniglot, MiniImageNet, CifarFS]
