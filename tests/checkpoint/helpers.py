"""An env with settings, and editing checkpoints by the documented format alone."""

import hashlib
import json
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

from tests.support import PPO
from tests.toy_envs import Life, ParallelGame, box
from tests.training.helpers import untimed

MANIFEST = "rondo-checkpoint.json"
ROOT = Path(__file__).parents[2]


class Dial(gymnasium.Env):
    """Observes noise around `centre`. Each step pays `pay`, plus `bonus` times the action. An
    episode lasts `length` steps, or else 1 to 7, by its seed."""

    def __init__(self, pay=1.0, bonus=0.0, length=None, size=3, actions=3, centre=0.0, extra=None):
        if pay < 0:
            raise ValueError("pay cannot be negative")
        self.observation_space, self.action_space = box(size), spaces.Discrete(actions)
        self.pay, self.bonus, self.length, self.centre = pay, bonus, length, centre
        self.extra, self.seeds = extra, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seeds.append(seed)
        self.left = self.length or 1 + (seed or 0) % 7
        return self.look(), {}

    def look(self):
        return self.np_random.normal(self.centre, 1, self.observation_space.shape).astype("f")

    def step(self, action):
        self.left -= 1
        return self.look(), self.pay + self.bonus * int(action), self.left == 0, False, {}


class Trio(ParallelGame):
    def __init__(self, size=3):
        spans = {"a": (0, 7, True), "b": (0, 2, False), "c": (3, 5, False)}
        super().__init__({agent: Life(*span, size) for agent, span in spans.items()})


def saved_run(path, env=Dial, recipe=PPO, **settings):
    """The path of a checkpoint made after one iteration."""
    with recipe.config(env, **settings).build() as algo:
        algo.train()
        return algo.save(path)


def future(algo, iterations=2):
    """The next results, and the weights that they lead to."""
    return [untimed(algo.train()) for _ in range(iterations)], algo.get_weights()


def points(count=40, size=3, centre=0.0):
    return np.random.default_rng(0).normal(centre, 2, (count, size)).astype(np.float32)


def plays(policy, observations):
    actor = policy.actor()
    return [int(actor.act(obs)) for obs in observations]


def scrambled(policy, seed=1):
    """With large random weights, so that its actions depend on every input."""
    draw, weights = np.random.default_rng(seed).normal, policy.get_weights()
    learnt = [name for name in weights if "weight" in name]
    assert learnt
    for name in learnt:
        weights[name] = draw(0, 2 / np.sqrt(weights[name][0].size), weights[name].shape)
    policy.set_weights(weights)
    return policy


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def file_of(folder, part, kind="data"):
    manifest = json.loads((Path(folder) / MANIFEST).read_text())
    return Path(folder) / manifest["parts"][part][kind]["file"]


def reseal(folder, change=lambda manifest: None):
    """Make the sizes and checksums fit the files as they are."""
    path = Path(folder) / MANIFEST
    manifest = json.loads(path.read_text())
    for entry in (entry for files in manifest["parts"].values() for entry in files.values()):
        content = (path.parent / entry["file"]).read_bytes()
        entry.update(bytes=len(content), sha256=hashlib.sha256(content).hexdigest())
    del manifest["sha256"]
    change(manifest)
    text = json.dumps(manifest, sort_keys=True, separators=(",", ":"))
    path.write_text(json.dumps(manifest | {"sha256": hashlib.sha256(text.encode()).hexdigest()}))


def edit(folder, part, change):
    path = file_of(folder, part)
    change(data := json.loads(path.read_text()))
    path.write_text(json.dumps(data))
    reseal(folder)
