import os
import signal

import pytest
from hypothesis import settings

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers share the cores
    os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")

# The tests' answers are the CPU's. `fewdiv bench --only gpu` checks a GPU.
os.environ["CUDA_VISIBLE_DEVICES"] = ""

# A shell starts background jobs with Ctrl-C ignored, which the tests' own processes would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """An empty FEWDIV_HOME for each test."""
    monkeypatch.setenv("FEWDIV_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def rendered_room(tmp_path_factory):
    from fewdiv.data.catalog import open_store

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEWDIV_HOME", str(tmp_path_factory.mktemp("room")))
        return open_store("room").folder.parent


@pytest.fixture
def room(home, rendered_room):
    """The store of `room`, rendered once and linked into this test's home."""
    from fewdiv.data.catalog import open_store

    (home / "data").mkdir(parents=True, exist_ok=True)
    (home / "data" / "room").symlink_to(rendered_room)
    return open_store("room")


@pytest.fixture
def light_task2vec(monkeypatch):
    """A probe of one block and a short fit of its head, for tests of everything around the embedding."""
    monkeypatch.setattr("fewdiv.diversity.fisher.DEPTHS", {"resnet18": (1,)})
    monkeypatch.setattr("fewdiv.diversity.fisher.HEAD_STEPS", 20)
