from contextlib import ExitStack

import pytest
from hypothesis import settings

from tests.support import ALGORITHMS

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(params=ALGORITHMS, ids=lambda recipe: recipe.name)
def recipe(request):
    """Each algorithm in turn."""
    return request.param


@pytest.fixture(params=["torch", "kernels"])
def compute(request):
    return request.param


@pytest.fixture
def build(recipe):
    """`build(env, **flat_settings)` gives a tiny run of each algorithm, stopped after the test."""
    with ExitStack() as running:
        yield lambda env, **settings: running.enter_context(recipe.config(env, **settings).build())
