"""How many of torch's threads sampling gets."""

import pytest
import torch

from rondo.training import threads
from tests.algorithms.task import Task, tiny


@pytest.mark.parametrize(
    ("envs", "compute", "expected"), [(2, "torch", 1), (10, "torch", 2), (10, "kernels", 1)]
)
def test_acting_gets_threads_only_for_large_products_in_torch(envs, compute, expected, monkeypatch):
    monkeypatch.setattr(threads, "_WORTH_THREADS", 1000)  # The network has about 200 weights.
    seen = set()

    class Noting(Task):
        def step(self, action):
            seen.add(torch.get_num_threads())
            return super().step(action)

    config = tiny("PPO", Noting, num_envs_per_env_runner=envs, compute=compute)
    with config.build() as algo, threads.torch_threads(2):
        algo.train()
        assert torch.get_num_threads() == 2
    assert seen == {expected}
