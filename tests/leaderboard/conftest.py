import pytest


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    """An empty working folder."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "work"


@pytest.fixture
def shipped(tmp_path, monkeypatch):
    """An empty folder in place of the shipped submissions."""
    folder = tmp_path / "site-packages" / "fewdiv" / "submissions"
    folder.mkdir(parents=True)
    monkeypatch.setattr("fewdiv.methods.submission.files", lambda package: folder)
    return folder


@pytest.fixture
def results(home, shipped):
    """The user's results folder, with nothing shipped."""
    return home / "results"
