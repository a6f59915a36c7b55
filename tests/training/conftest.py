import gc

import pytest


@pytest.fixture(autouse=True, scope="module")
def short_collections():
    """`Trainer` collects garbage in every run, and would spend longer on the libraries' objects than on training."""
    gc.freeze()
    yield
    gc.unfreeze()
