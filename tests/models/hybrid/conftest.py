import pytest

from tercet.serving.checkpoint import load_checkpoint
from tests.models.hybrid.support import train_hybrid


@pytest.fixture(scope="session")
def hybrid_run(tmp_path_factory):
    return train_hybrid(tmp_path_factory.mktemp("hybrid"))


@pytest.fixture
def model(hybrid_run):
    """A separate copy for each test, which may modify it."""
    return load_checkpoint(hybrid_run.checkpoint).model
