import gc

import pytest


@pytest.fixture(autouse=True, scope="module")
def short_collections():
    """`Trainer` collects garbage in every run, and would spend longer on the libraries' objects than on training."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(autouse=True, scope="module")
def built_backbone(backbone):
    """Built during a test, it would use up the random numbers of that test's first model, and not of its second."""
    backbone()
