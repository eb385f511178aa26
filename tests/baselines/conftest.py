import pytest
import torch

from fewdiv import Run
from fewdiv.contract.run import uncached
from fewdiv.methods.registry import find_method
from fewdiv.runs.check import sample_data


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture
def fit(tmp_path):
    """Fits a shipped method on 640 images of the room, with its stages cached in `folder`."""

    def fitted(name, budget="smoke", data=None, folder="fits", seed=0, ways=2, **options):
        source, run = find_method(name), Run(seed, ways=ways, cache=tmp_path / folder)
        method = source.build(source.options(budget, options))
        uncached(run, "fit", name, lambda: method.fit(data or sample_data("curated", labelled=False), run))
        return method

    return fitted
