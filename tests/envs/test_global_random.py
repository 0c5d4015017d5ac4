"""An env that draws from a global generator is pointed out, once."""

import random

import numpy as np
import pytest
import torch

from rondo.envs.global_random import GlobalRandomWatch
from tests.envs.helpers import batch_of, play
from tests.support import PPO, train
from tests.toy_envs import Counter, ParallelGame

DRAWS = {"numpy.random": np.random.normal, "random": random.random, "torch": lambda: torch.rand(1)}


def drawing(base, method, draw):
    def noisy(self, *arguments, **keywords):
        draw()
        return getattr(base, method)(self, *arguments, **keywords)

    return type("Noisy", (base,), {method: noisy})


@pytest.mark.parametrize(
    ("base", "method", "generator"),
    [
        (Counter, "__init__", "random"),
        (Counter, "reset", "numpy.random"),
        (Counter, "step", "torch"),
        (ParallelGame, "step", "numpy.random"),
    ],
)
def test_a_run_warns_once(start, caplog, base, method, generator):
    algo = start(PPO, drawing(base, method, DRAWS[generator]))
    train(algo, 2)
    algo.evaluate(2)
    (message,) = caplog.messages
    assert f"Noisy draws from the global generator of {generator}," in message


def test_an_env_with_its_own_generator_is_left_alone(start, caplog):
    algo = start(PPO, Counter)
    for draw in DRAWS.values():
        algo.train()
        draw()
    assert not caplog.messages


def test_the_watch_steps_aside():
    batch = batch_of(Counter)
    GlobalRandomWatch().follow(batch)
    assert "step" in vars(batch)
    play(batch, 40)
    assert not vars(batch).keys() & {"step", "reset"}
