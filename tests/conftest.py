import gc
import os
import re
import sys
from contextlib import ExitStack
from functools import cache

import pytest
from hypothesis import settings

from benchmarks.ray_guard import is_isolated, require_isolation
from tests.algorithms.task import OFFLINE, Task, demonstrate, tiny
from tests.forked import ForkedContext
from tests.support import ALGORITHMS

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# Ray lowers its workers' priority, so the tests that run beside them would starve them.
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112
# The folders and files that `make quick` leaves out, for they start processes or train at length.
SLOW = """
    cli distributed external fuzz interop offline serving training workers
    test_combinations.py test_docs.py test_examples.py
    algorithms/test_asynchronous.py algorithms/test_every_algorithm.py algorithms/test_learning.py
    checkpoint/test_damage.py checkpoint/test_urls.py envs/test_probes.py envs/test_registrations.py
    learning/test_registration.py networks/test_module_onnx.py networks/test_torch_features.py
    reporting/test_trackers.py sampling/test_agent_lives.py algorithms/test_dqn.py
    diagnostics/test_checks.py envs/test_spaces.py maths/test_seeds.py networks/test_modules.py
"""
REAL_WORKERS = "tests/workers/", "tests/envs/test_registrations.py"


def pytest_configure(config):
    config.addinivalue_line("markers", "long: only `make test-all` runs it")
    config.addinivalue_line("markers", "slow: `make quick` leaves it out")
    config.addinivalue_line("markers", "ray: it starts Ray, which it may only on loopback")
    config.addinivalue_line("markers", "own_ray: its Ray is a child's, so any worker may run it")
    config.addinivalue_line("markers", "only(*names): the algorithms that a test applies to")
    config.addinivalue_line("markers", "turn_based: its game is, though its parameters do not say")
    config.addinivalue_line("markers", "learning: a loss with no kernel needs only one `compute`")


def applies(item):
    given = getattr(item, "callspec", None)
    if given is None or (recipe := given.params.get("recipe")) is None:
        return True
    if (only := item.get_closest_marker("only")) and recipe.name not in only.args:
        return False
    if item.get_closest_marker("learning") and not recipe.fused and "torch" in given.id:
        return False
    turns = item.get_closest_marker("turn_based") or re.search("aec|dict-turns|TurnGame", given.id)
    return recipe.takes_turns or not turns


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    items[:] = filter(applies, items)
    slow = tuple(f"tests/{path}" for path in SLOW.split())
    for item in items:
        if item.nodeid.startswith(slow):
            item.add_marker(pytest.mark.slow)
        if item.get_closest_marker("ray"):
            if not item.get_closest_marker("own_ray"):
                item.add_marker(pytest.mark.xdist_group("ray"))  # They share clusters.
            if not is_isolated():
                item.add_marker(pytest.mark.skip(reason="Ray starts only guarded: use `make test`"))


@pytest.fixture(scope="module", autouse=True)
def _fork_workers(request):
    with pytest.MonkeyPatch.context() as patch:
        if sys.platform == "linux" and not request.node.nodeid.startswith(REAL_WORKERS):
            patch.setattr("rondo.workers.processes.get_context", lambda name: ForkedContext)
        yield


@pytest.fixture(scope="module", autouse=True)
def _spare_the_collector():
    """Each full collection would otherwise walk the millions of objects that imports have made."""
    gc.collect()
    gc.freeze()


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


@pytest.fixture
def start():
    """`start(recipe, env, **flat_settings)` gives a tiny run of one algorithm, likewise."""
    with ExitStack() as running:
        yield lambda recipe, env, **own: running.enter_context(recipe.config(env, **own).build())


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


@pytest.fixture(scope="session")
def cluster():
    """A head with no CPUs, so that runners must go to another node, and one such node."""
    require_isolation()
    import ray
    from ray.cluster_utils import Cluster

    store = {"object_store_memory": 2**27}
    cluster = Cluster(head_node_args={"num_cpus": 0, "include_dashboard": False, **store})
    try:
        cluster.add_node(num_cpus=4, num_gpus=1, **store)
        ray.init(cluster.address, log_to_driver=False)
        yield cluster
    finally:
        ray.shutdown()
        cluster.shutdown()
