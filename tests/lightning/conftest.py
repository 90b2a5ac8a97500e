import pytest

from tercet.data import GraphDataModule


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def data():
    return GraphDataModule("demo")
