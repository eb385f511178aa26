"""A benchmark suite and leaderboard for diverse few-shot image tasks."""

import time

import lazy_loader

__version__ = "0.4.0"
_started = time.time()  # a file that is edited later may differ from its imported module

# The names in __init__.pyi load on first use, so that the command line starts without torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
