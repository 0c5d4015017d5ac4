"""V-trace and the squashed Gaussian."""

import numpy as np
import pytest
import torch
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from rondo.maths.returns import generalised_advantages, vtrace
from rondo.networks.squashed import squashed_sample
from tests.support import learner_of, on_delivery


def test_vtrace_by_hand():
    """Rows 0 and 2 lead to the tail, worth 4; row 1 terminates."""
    rewards, values = np.array([1.0, 3.0, 2.0]), np.array([1.0, 5.0, 2.0, 4.0])
    successors, ratios = np.array([2, -1, 3]), np.array([3.0, 0.5, 0.25])
    targets, advantages = vtrace(rewards, values, successors, ratios, 0.5, 0.8, rho_limit=2)
    # v2 = 2 + .25 (2 + 2 - 2); v1 = 5 + .5 (3 - 5); v0 = 1 + 2 (1 + 1 - 1) + .5 * .8 * 1 * .5
    assert targets == pytest.approx([3.2, 4.0, 2.5])
    assert advantages == pytest.approx([1 + 0.5 * 2.5 - 1, 3 - 5, 2 + 0.5 * 4 - 2])


def test_vtrace_is_gae_on_policy_and_the_critic_where_actions_are_impossible():
    random = np.random.default_rng(0)
    rewards, values = random.normal(size=9), random.normal(size=11)
    successors = np.array([2, 3, 4, -1, 6, 7, 9, 8, 10])
    gae = generalised_advantages(rewards, values, successors, 0.9, 0.7)
    for ratio, expected in (1, values[:9] + gae), (50, values[:9] + gae), (0, values[:9]):
        targets, _ = vtrace(rewards, values, successors, np.full(9, ratio), 0.9, 0.7, 1)
        assert targets == pytest.approx(expected)


@pytest.mark.parametrize("memory", [{}, {"use_lstm": True, "lstm_cell_size": 8, "max_seq_len": 1}])
@pytest.mark.parametrize("name", ["IMPALA", "APPO"])
def test_a_learner_corrects_a_stale_table(name, memory, run):
    caps = {"vtrace_clip_rho_threshold": 1.5}
    caps |= {"vtrace_clip_pg_rho_threshold": 1.2} if name == "IMPALA" else {}
    own = {"gamma": 0.9, "lambda_": 0.8, "standardize_advantages": False, "model_config": memory}
    algo, tables = run(name, "masked", lr=0, **own, **caps), []
    learner = learner_of(algo)
    on_delivery(learner, lambda _, table: tables.append(table))
    learner.update = lambda batch: None
    algo.train()
    (table,) = tables
    ratios = np.resize([0.5, 1.0, 1.3, 4.0, 0.1], len(table))
    table.columns["action_logp"] = table.columns["action_logp"] - np.log(ratios, dtype=np.float32)
    values = [*learner.values(table.columns), *learner.values(table.tail), 0.0]
    targets, advantages = list(values), np.zeros(len(table))
    for row in reversed(range(len(table))):
        after, reward, ratio = table.next[row], table.columns["rewards"][row], ratios[row]
        targets[row] += min(ratio, 1.5) * (reward + 0.9 * values[after] - values[row])
        targets[row] += 0.9 * 0.8 * min(ratio, 1) * (targets[after] - values[after])
        weight = min(ratio, 1.2) if name == "IMPALA" else 1
        advantages[row] = weight * (reward + 0.9 * targets[after] - values[row])
    batch = learner.prepare(table)
    for column, expected in ("value_targets", targets[: len(table)]), ("advantages", advantages):
        assert np.sort(batch[column].ravel()) == pytest.approx(np.sort(expected), abs=1e-4)


def test_the_squashed_gaussian_is_torchs_transformed_one():
    random = np.random.default_rng(0)
    mean, log_std, normal = torch.from_numpy(random.normal(0, 0.7, (3, 20, 2)))
    actions, logp = squashed_sample(mean, log_std, normal)
    reference = TransformedDistribution(Normal(mean, log_std.exp()), TanhTransform())
    torch.testing.assert_close(actions, (mean + log_std.exp() * normal).tanh())
    torch.testing.assert_close(logp, reference.log_prob(actions).sum(1))


def test_the_squashed_density_stays_finite_where_tanh_saturates():
    mean, zeros = torch.tensor([[50.0], [-50.0]], requires_grad=True), torch.zeros(2, 1)
    _, logp = squashed_sample(mean, zeros, zeros)
    assert logp.tolist() == pytest.approx([100 - np.log(4) - 0.5 * np.log(2 * np.pi)] * 2)
    assert torch.autograd.grad(logp.sum(), mean)[0].ravel().tolist() == pytest.approx([2, -2])
