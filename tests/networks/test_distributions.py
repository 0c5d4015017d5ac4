"""ActionDistribution against torch.distributions."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.distributions import Categorical, Independent, Normal, kl_divergence

from rondo.networks import ActionDistribution
from rondo.networks.actions import ActionLayout
from tests.algorithms.helpers import ACTIONS, build, learner_of
from tests.connectors.helpers import policy_for

SHAPES = {"discrete": ([4], 0), "multi": ([3, 2, 4], 0), "box": ([], 3), "mixed": ([3, 2, 2], 2)}


def reference(name, parameters, mask):
    sizes, values = SHAPES[name]
    logits, mean, log_std = parameters.split([sum(sizes), values, values], 1)
    logits = logits if mask is None else logits.masked_fill(~mask, -torch.inf)
    parts = [Categorical(logits=part) for part in logits.split(sizes, 1)] if sizes else []
    return [*parts, Independent(Normal(mean, log_std.exp()), 1)] if values else parts


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("name", ACTIONS)
def test_densities_entropy_kl_and_mode(name, masked):
    layout, generator = ActionLayout(ACTIONS[name]), np.random.default_rng(0)
    shape = 2, 50, layout.width + layout.num_values
    first, second = torch.from_numpy(generator.standard_normal(shape, np.float32))
    mask = None
    if masked and layout.num_logits:
        mask = torch.from_numpy(layout.usable_mask(generator.random((50, layout.num_logits)) < 0.6))
    p, q = (ActionDistribution(layout, parameters, mask) for parameters in (first, second))
    ps, qs = reference(name, first, mask), reference(name, second, mask)

    actions, choices = q.sample(torch.zeros(50, layout.width)), layout.num_choices
    parts = [*actions[:, :choices].T, actions[:, choices:]][: len(ps)]
    for found, expected in [
        (actions, torch.column_stack([part.mode.float() for part in qs])),
        (p.log_prob(actions), sum(d.log_prob(a) for d, a in zip(ps, parts, strict=True))),
        (p.entropy(), sum(part.entropy() for part in ps)),
        (p.kl(q), sum(map(kl_divergence, ps, qs))),
    ]:
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_samples_follow_the_distribution():
    with build("mixed") as algo:
        network = learner_of(algo).network
    logits = np.log([0.2, 0.7, 0.1, 0.5, 0.5, 0.9, 0.1])
    parameters = torch.tensor([*logits, 1, -2, *np.log([0.5, 1])]).expand(20_000, -1)
    noise = torch.from_numpy(network.noise(np.random.default_rng(0), 20_000))
    actions = ActionDistribution(network.layout, parameters).sample(noise).numpy()
    shares = np.bincount(actions[:, 0].astype(int)) / 20_000
    assert shares == pytest.approx([0.2, 0.7, 0.1], abs=0.015)
    assert actions[:, 1:].mean(0) == pytest.approx([0.5, 0.1, 1, -2], abs=0.025)
    assert actions[:, 3:].std(0) == pytest.approx([0.5, 1], abs=0.025)
    assert np.corrcoef(actions.T) == pytest.approx(np.eye(5), abs=0.03)


@pytest.mark.parametrize("free", [True, False])
@pytest.mark.parametrize(("width", "given", "std"), [(1, None, 0.7), (9, None, 0.4), (9, 2, 2)])
def test_where_the_deviation_starts(free, width, given, std):
    model = {"free_log_std": free, "initial_std": given}
    policy = policy_for(spaces.Box(-1, 1, (2,)), spaces.Box(-1, 1, (width,)), model_config=model)
    distribution = policy.network.policy({"obs": torch.zeros(1, 2)})
    np.testing.assert_allclose(distribution.log_std.exp().detach(), np.full((1, width), std), 1e-5)
