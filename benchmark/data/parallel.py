from .blocks import cores as cores
