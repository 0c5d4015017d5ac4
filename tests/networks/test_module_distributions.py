"""A module's own `distribution`."""

from itertools import cycle

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from numpy.testing import assert_allclose
from torch import nn
from torch.distributions import (
    Bernoulli,
    Categorical,
    Independent,
    MixtureSameFamily,
    Normal,
    TanhTransform,
    TransformedDistribution,
)

import rondo
from rondo.networks.actions import ActionLayout
from rondo.networks.custom_distributions import CustomDistribution
from tests.connectors.helpers import spy_on_loss
from tests.networks.modules import Duck, Plain, Torchy, config_of, weights
from tests.support import PPO, gathered, learner_of, train
from tests.toy_envs import AnySpaces

BOX = spaces.Box(10, 20, (2,))


class Parts:
    """Independent parts, which `join` puts in the structure of the action space."""

    def __init__(self, outputs, join, split):
        self.choice, self.amount = Categorical(logits=outputs[:, :3]), Normal(outputs[:, 3:5], 1)
        self.join, self.split = join, split

    def sample(self):
        return self.join(self.choice.sample(), self.amount.sample())

    def mode(self):
        return self.join(self.choice.mode, self.amount.mode)

    def log_prob(self, actions):
        choice, amount = self.split(actions)
        return self.choice.log_prob(choice) + self.amount.log_prob(amount).sum(1)


def as_dict(outputs):
    return Parts(outputs, lambda c, a: {"kind": c, "by": a}, lambda x: (x["kind"], x["by"]))


def module_with(distribution_of, memory=False):
    class Chooser(rondo.Module):
        def __init__(self, observation_space, action_space, model_config):
            super().__init__()
            self.layer = nn.Linear(2, 7)
            nn.init.zeros_(self.layer.weight), nn.init.zeros_(self.layer.bias)

        def initial_state(self):
            return torch.ones(2) if memory else None

        def forward(self, obs, state):
            obs = obs["x"] if isinstance(obs, dict) else obs
            outputs = self.layer(obs + state if memory else obs)
            given = {"distribution": distribution_of(outputs[:, :6]), "value": outputs[:, 6]}
            return given | ({"state": obs} if memory else {})

    return Chooser


def in_pairs(outputs):
    return Categorical(logits=outputs.reshape(-1, 2, 3))


def mixture(outputs):
    components = Independent(Normal(outputs[:, 2:].reshape(-1, 2, 2) + torch.eye(2), 1), 1)
    return MixtureSameFamily(Categorical(logits=outputs[:, :2]), components)


CASES = {
    "dict": (spaces.Dict(kind=spaces.Discrete(3), by=BOX), as_dict),
    "tuple": (
        spaces.Tuple([BOX, spaces.Discrete(3)]),
        lambda x: Parts(x, lambda c, a: [a, c], reversed),
    ),
    "multi-discrete": (spaces.MultiDiscrete([3, 3]), in_pairs),
    "multi-binary": (spaces.MultiBinary(6), lambda x: Independent(Bernoulli(logits=x), 1)),
    "squashed": (
        BOX,
        lambda x: TransformedDistribution(
            Normal(x[:, :2] + x[:, 2:4] + x[:, 4:], 0.5), TanhTransform()
        ),
    ),
    "mixture": (BOX, mixture),
    "matrix": (spaces.Box(10, 20, (2, 3)), lambda x: Normal(x.reshape(-1, 2, 3), 1)),
}


@pytest.mark.parametrize(("case", "memory"), [("dict", True), *zip(CASES, cycle([False, True]))])
def test_the_learner_finds_the_probability_with_which_the_runner_acted(case, memory):
    def ratios(learner, batch):
        rows = rondo.networks.unpad(batch, ("actions", "action_logp"))
        return (learner.forward(batch)[0].log_prob(rows["actions"]) - rows["action_logp"]).detach()

    (space, distribution_of), (spy, notes) = CASES[case], spy_on_loss(PPO, ratios)
    module, settings = module_with(distribution_of, memory), {"learner_class": spy, "lr": 0.1}
    with config_of("PPO", module, lambda: AnySpaces(None, space), **settings).build() as algo:
        algo.evaluate(1)
        train(algo, 2)
        assert len({repr(action) for action in gathered(algo, "actions")}) > 5
    assert np.abs(weights(algo)["layer.weight"][:5]).min() > 0
    assert_allclose(torch.cat(notes), 0, atol=1e-5)


@pytest.mark.parametrize("kind", ["masked", "box"])
def test_torchs_distributions_give_the_update_that_logits_give(kind):
    settings = {"kind": kind, "entropy_coeff": 0.1, "num_epochs": 3, "lr": 0.02}
    with (
        config_of("PPO", Plain, **settings).build() as plain,
        config_of("PPO", Torchy, **settings).build() as torchy,
    ):
        batches, (one, other) = [], map(learner_of, (plain, torchy))
        update, one.update = one.update, lambda batch: batches.append(batch) or update(batch)
        expected = plain.train()["learners"]["default_policy"]
        other.update({k: v for k, v in batches[0].items() if k != "action_dist_inputs"})
        found = other.report()["default_policy"]
    for name in "mean_kl_loss", "entropy", "total_loss":
        assert found[name] == pytest.approx(expected[name], rel=1e-3)
    for name, value in weights(plain).items():
        assert_allclose(weights(torchy)[name], value, atol=1e-4)


def test_entropy_without_a_closed_form_is_estimated_with_its_gradient():
    logits = torch.tensor([1.0, 0.0, -1.0], requires_grad=True)
    exact = Categorical(logits=logits).entropy()
    given = Duck(Categorical(logits=logits.expand(50_000, 3)))
    torch.manual_seed(0)
    estimate = (
        CustomDistribution(ActionLayout(spaces.Discrete(3)), given, None, "").entropy().mean()
    )
    assert estimate.item() == pytest.approx(exact.item(), abs=0.01)
    assert_allclose(*(torch.autograd.grad(one, logits)[0] for one in (estimate, exact)), atol=0.01)


def test_the_greedy_action_where_torch_has_no_mode():
    def mode(space, given):
        return CustomDistribution(ActionLayout(space), given, None, "").mode.tolist()

    outputs = torch.tensor([[1.0, 0, 1, 2, 3, 4], [0, 1, 1, 2, 3, 4]])
    assert mode(BOX, mixture(outputs)) == [[2, 2], [3, 5]]
    squashed = TransformedDistribution(Normal(outputs[:, :2], 1), TanhTransform())
    assert mode(BOX, Independent(squashed, 1)) == outputs[:, :2].tanh().tolist()
    assert mode(spaces.MultiBinary(2), Bernoulli(logits=outputs[:, :2])) == [[1, 0], [0, 1]]


class Maskable:
    def __init__(self, given):
        self.given = Independent(given, 1)
        self.sample, self.log_prob, self.mode = given.sample, self.given.log_prob, given.mode
        self.entropy = self.given.entropy

    def with_mask(self, mask):
        logits = self.given.base_dist.logits
        return Maskable(Categorical(logits=logits + mask.view_as(logits).log()))


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: Independent(x, 1), Maskable])
def test_a_categorical_for_each_choice_is_masked(wrap):
    class Masked(AnySpaces):
        def _look(self):
            return {**super()._look(), "action_mask": np.int8([0, 1, 1, 1, 0, 0])}

    space = spaces.Dict(x=spaces.Box(-1, 1, (2,)), action_mask=spaces.MultiBinary(6))
    module = module_with(lambda outputs: wrap(in_pairs(outputs)), memory=True)
    with config_of(
        "PPO", module, lambda: Masked(space, CASES["multi-discrete"][0])
    ).build() as algo:
        report = algo.train()["learners"]["default_policy"]
        assert set(map(tuple, gathered(algo, "actions"))) == {(1, 0), (2, 0)}
    assert report["entropy"] == pytest.approx(np.log(2))


class Tour(gymnasium.Env):
    """Visits three places, each once. It never shows them all visited before it ends."""

    observation_space, action_space = spaces.MultiBinary(3), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.visited = np.zeros(3, np.int8)
        return self.observe(), {}

    def step(self, action):
        assert not self.visited[action]
        self.visited[action] = 1
        return self.observe(), 1.0, bool(self.visited.all()), False, {}

    def observe(self):
        return self.visited.copy()


class Tourist(Plain):
    def forward(self, obs, state):
        outputs = super().forward(obs.float(), state)
        logits = outputs["logits"].masked_fill(obs.bool(), -torch.inf)
        return {"distribution": Categorical(logits=logits), "value": outputs["value"]}


def test_a_module_need_not_cope_with_observations_that_its_env_never_gives(tmp_path):
    with config_of("PPO", Tourist, Tour, num_epochs=2).build() as algo:
        assert algo.train()["env_runners"]["episode_return_mean"] == 3
        assert rondo.Policy.from_checkpoint(algo.save(tmp_path)).act([1, 0, 1]) == 1


@pytest.mark.parametrize("algorithm", ["PPO", "DQN", "SAC", "MADDPG"])
def test_minus_infinity_among_logits_forbids_an_option(algorithm):
    class Forbidding(Plain):
        def heads(self, features):
            outputs = super().heads(features)
            logits = outputs["logits"] + torch.tensor([0, 1, 1, 0]).log()
            return {**outputs, "logits": logits, "q_values": logits}

    with config_of(algorithm, Forbidding).build() as algo:
        assert train(algo, 2)["learners"]["default_policy"].get("entropy", 0) <= np.log(2) + 1e-6
        assert {action for _, _, action, _ in gathered(algo, "log")} == {1, 2}
