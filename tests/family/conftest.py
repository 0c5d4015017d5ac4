from contextlib import ExitStack
from functools import cache

import pytest

from tests.family.helpers import OFFLINE, Task, demonstrate, tiny


@pytest.fixture(autouse=True)
def minari_home(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    return tmp_path / "minari"


@pytest.fixture(scope="session")
def random_play(tmp_path_factory):
    """From a kind of Task to the folder of a dataset of it, which must not be changed."""
    return cache(lambda kind: demonstrate(tmp_path_factory.mktemp(kind), kind=kind))


@pytest.fixture
def run(random_play):
    """`run(name, kind, **flat_settings)` gives a tiny run on Task, stopped after the test."""

    def run(name, kind="discrete", env=Task, **settings):
        if name in OFFLINE and "input_" not in settings:
            settings["input_"] = random_play(kind)
        config = tiny(name, env, kind if env is Task else None, **settings)
        return running.enter_context(config.build())

    with ExitStack() as running:
        yield run
