"""Each loss against the textbook's, written with plain autograd."""

import math

import numpy as np
import pytest
import torch
from torch.distributions import Categorical, Normal

from rondo.fused.flat_parameters import flat_weights
from tests.support import learner_of

ROWS = 12


def normals(*shape, seed):
    return torch.from_numpy(np.random.default_rng(seed).standard_normal(shape, np.float32))


NOISE = normals(ROWS, 2, seed=1)


def scrambled(algo):
    """The learner, with weights such that no two of its networks agree, and fixed noise."""
    learner = learner_of(algo)
    targets = [target for _, target in learner.runtime.targets.pairs]
    for seed, module in enumerate([*learner.parameter_groups().values(), *targets]):
        flat_weights(module)[:] = 0.3 * normals(flat_weights(module).size, seed=seed).numpy()
    learner.normal = lambda like: NOISE
    return learner


def transitions(kind):
    mask = torch.tensor([[1, 1, 0, 0], [0, 1, 1, 1], [0, 0, 0, 1]] * 4).bool()
    mask = mask[:, :0] if kind == "box" else mask
    choices = torch.tensor([1, 2, 3] * 4)
    return {
        "obs": normals(ROWS, 3, seed=2),
        "next_obs": normals(ROWS, 3, seed=3),
        "action_mask": mask,
        "next_action_mask": mask.roll(1, 0),
        "actions": normals(ROWS, 2, seed=4).tanh() if kind == "box" else choices,
        "rewards": normals(ROWS, seed=5),
        "discounts": torch.tensor([0.9, 0.0, 0.81, 0.9] * 3),
        "weights": torch.linspace(0.5, 1, ROWS),
    }


def assert_gradients(learner, batch, losses):
    """Each optimiser must hold the gradient of its own loss, and of no other."""
    _, metrics, _ = learner.backward(batch)
    for optimiser, loss in zip(learner.runtime.optimisers, losses, strict=True):
        expected = torch.autograd.grad(loss, optimiser.parameters, retain_graph=True)
        expected = torch.cat([part.flatten() for part in expected])
        torch.testing.assert_close(optimiser.gradient, expected, atol=1e-5, rtol=1e-4)
    return {name: torch.as_tensor(value).item() for name, value in metrics.items()}


def regression(q, batch, next_values):
    targets = batch["rewards"] + batch["discounts"] * next_values.detach()
    return sum((batch["weights"] * (one - targets) ** 2).mean() for one in q)


@pytest.mark.parametrize(("twin_q", "target_entropy"), [(True, "auto"), (False, 0.7)])
def test_sac_on_a_box(twin_q, target_entropy, run):
    learner = scrambled(run("SAC", "box", twin_q=twin_q, target_entropy=target_entropy))
    batch, log_scale = transitions("box"), learner.temperature.log_scale
    alpha = 0.2 * math.exp(log_scale.item())

    def soft_value(critics, obs):
        gaussian = learner.network(obs)
        raw = gaussian.mean + gaussian.log_std.exp() * NOISE
        logp = Normal(gaussian.mean, gaussian.log_std.exp()).log_prob(raw)
        logp = (logp - torch.log(1 - raw.double().tanh() ** 2).float()).sum(1)
        return critics(obs, raw.tanh()).min(0).values - alpha * logp, logp

    q = learner.critics(batch["obs"], batch["actions"])
    assert len(q) == 1 + twin_q
    critic_loss = regression(q, batch, soft_value(learner.target_critics, batch["next_obs"])[0])
    value, logp = soft_value(learner.critics, batch["obs"])
    alpha_loss = -(log_scale * (logp.detach() + (-2 if twin_q else 0.7))).mean()
    metrics = assert_gradients(learner, batch, [-value.mean(), critic_loss, alpha_loss])
    assert metrics["qf_loss"] == pytest.approx(critic_loss.item(), rel=1e-4)
    assert metrics["policy_loss"] == pytest.approx(-value.mean().item(), rel=1e-4)
    assert metrics["entropy"] == pytest.approx(-logp.mean().item(), rel=1e-4)


def test_sac_on_masked_choices(run):
    learner, batch = scrambled(run("SAC", "masked")), transitions("masked")
    log_scale = learner.temperature.log_scale
    alpha = 0.2 * math.exp(log_scale.item())

    def soft_value(critics, obs, masks):
        rows = zip(learner.network(obs).logits[0], critics(obs).min(0).values, masks, strict=True)
        allowed = [(Categorical(logits=logits[mask]), q[mask]) for logits, q, mask in rows]
        entropy = torch.stack([pi.entropy() for pi, _ in allowed])
        return torch.stack([pi.probs @ q for pi, q in allowed]) + alpha * entropy, entropy

    q = learner.critics(batch["obs"])[:, range(ROWS), batch["actions"]]
    after, _ = soft_value(learner.target_critics, batch["next_obs"], batch["next_action_mask"])
    value, entropy = soft_value(learner.critics, batch["obs"], batch["action_mask"])
    alpha_loss = log_scale * (entropy.mean().item() - math.log(2 * 3 * 1) / 3 / 2)
    assert_gradients(learner, batch, [-value.mean(), regression(q, batch, after), alpha_loss])


@pytest.mark.parametrize(("target_entropy", "sign"), [(5.0, 1), (-5.0, -1)])
def test_the_temperature_chases_the_target_entropy_at_its_own_rate(target_entropy, sign, run):
    algo = run("SAC", "box", target_entropy=target_entropy, initial_alpha=0.5, alpha_lr=0.1)
    own = algo.train()["learners"]["default_policy"]
    assert own["num_gradient_updates_lifetime"] == 3
    # Adam moves by its rate while the gradient is steady.
    assert math.log(own["alpha_value"] / 0.5) == pytest.approx(sign * 0.3, abs=0.01)


def test_td3(run):
    learner = scrambled(run("TD3", "box", target_noise=0.9, target_noise_clip=0.8, policy_delay=1))
    batch = transitions("box")
    smoothed = learner.target_actor(batch["next_obs"]).tanh() + (0.9 * NOISE).clamp(-0.8, 0.8)
    assert smoothed.abs().max() > 1
    after = learner.target_critics(batch["next_obs"], smoothed.clamp(-1, 1)).min(0).values
    critic_loss = regression(learner.critics(batch["obs"], batch["actions"]), batch, after)
    actor_loss = -learner.critics(batch["obs"], learner.network(batch["obs"]).tanh())[0].mean()
    metrics = assert_gradients(learner, batch, [actor_loss, critic_loss])
    assert metrics["policy_loss"] == pytest.approx(actor_loss.item())


@pytest.mark.parametrize(("name", "delay"), [("TD3", 3), ("SAC", 1)])
def test_the_actor_and_the_targets_wait_their_turn(name, delay, run):
    own = {"policy_delay": delay} if name == "TD3" else {}
    rates = {"actor_lr": 0.01, "critic_lr": 0.002, "tau": 0.25}
    algo = run(name, "box", min_sample_timesteps_per_iteration=10, **rates, **own)
    learner = learner_of(algo)
    for update in range(1, 7):
        actor, critics = flat_weights(learner.network).copy(), flat_weights(learner.critics).copy()
        trailing = [flat_weights(target).copy() for _, target in learner.runtime.targets.pairs]
        assert algo.train()["learners"]["default_policy"]["num_target_updates"] == update // delay
        due, moved = update % delay == 0, np.abs(flat_weights(learner.network) - actor).max()
        assert moved == pytest.approx(0.01 * due, rel=0.3)
        assert np.abs(flat_weights(learner.critics) - critics).max() == pytest.approx(
            0.002, rel=0.3
        )
        for (online, target), old in zip(learner.runtime.targets.pairs, trailing, strict=True):
            expected = old + 0.25 * due * (flat_weights(online) - old)
            np.testing.assert_allclose(flat_weights(target), expected, atol=1e-6)


def judged(algo):
    """A learner and a batch; and that batch's log-probabilities, entropy and critic's loss."""
    learner, batch = scrambled(algo), transitions("masked")
    batch |= {"advantages": torch.linspace(-2, 3, ROWS), "value_targets": normals(ROWS, seed=6)}
    unmasked, values = learner.network({"obs": batch["obs"]})
    pi = Categorical(logits=unmasked.logits[0].masked_fill(~batch["action_mask"], -1e9))
    vf_loss = ((values - batch["value_targets"]) ** 2).mean()
    return learner, batch, pi.log_prob(batch["actions"]), pi.entropy().mean(), vf_loss


@pytest.mark.parametrize("name", ["A2C", "A3C", "IMPALA"])
def test_the_advantage_actor_critics(name, run):
    learner, batch, logp, entropy, vf_loss = judged(run(name, vf_loss_coeff=0.3, entropy_coeff=0.2))
    loss = -(logp * batch["advantages"]).mean() + 0.3 * vf_loss - 0.2 * entropy
    assert assert_gradients(learner, batch, [loss])["vf_loss"] == pytest.approx(vf_loss.item())


@pytest.mark.parametrize("beta", [0.0, 1.5])
def test_marwil_weighs_actions_by_their_capped_advantages(beta, run):
    learner, batch, logp, _, vf_loss = judged(run("MARWIL", beta=beta, vf_coeff=0.3))
    weights = (beta * batch["advantages"]).exp().clamp(max=20)
    assert_gradients(learner, batch, [-(weights * logp).mean() + 0.3 * vf_loss])


def test_cloning_leaves_the_critic_alone(run):
    learner, batch, logp, _, vf_loss = judged(run("BC"))
    assert_gradients(learner, batch, [-logp.mean() + 0 * vf_loss])


@pytest.mark.parametrize("memory", [{}, {"use_lstm": True, "lstm_cell_size": 8}])
def test_without_runners_a3c_takes_a2cs_very_steps(memory, run):
    weights = []
    for name in "A2C", "A3C":
        algo = run(name, model_config=memory, entropy_coeff=[[0, 0.5], [90, 0.0]])
        for _ in range(3):
            algo.train()
        weights.append(flat_weights(learner_of(algo).network))
    np.testing.assert_allclose(*weights, atol=1e-6)
