"""The checks of one policy. Each returns what it found and what to change, or None."""

import math
from collections.abc import Callable

import numpy as np

from rondo.diagnostics.evidence import Evidence

LONG_EPISODE = 2000  # Steps. Most envs that end by themselves have done so by then.
_LARGE, _SMALL = 50.0, 0.005  # Sizes of inputs and rewards beyond which networks learn badly.
_DECISIONS_WITHOUT_REWARD = 5000
_DECISIONS_FOR_CRITIC = 30_000
_DECISIONS_FOR_Q_CRITIC = 15_000
_KL_LISTED_STEPS = 20_000


def no_reward(seen: Evidence) -> str | None:
    """Every reward so far was 0, although there has been time to reach an episode's end."""
    history, runners = seen.history, seen.runners
    if history.largest_reward or history.decisions < _DECISIONS_WITHOUT_REWARD or seen.is_offline:
        return None
    replay = getattr(seen.settings, "replay_buffer_config", None)
    if "intrinsic_reward_mean" in seen.metrics or (replay and replay.type == "hindsight"):
        return None
    if runners["num_episodes_lifetime"] < 10 and runners["running_episode_len_mean"] < LONG_EPISODE:
        return None
    return (
        f"has had no reward but 0 in {history.decisions:,} decisions, so it has nothing to learn "
        "from. Check that the env rewards its agents. If rewards are rare, add some on the way, "
        "start with an easier env_config, add the learner connector RandomNetworkDistillation, or "
        f"{_explore_more(seen)}."
    )


def observation_scale(seen: Evidence) -> str | None:
    """Inputs that nothing normalises are far from 1 in size."""
    normaliser = seen.policy.network.obs_normaliser
    if normaliser is not None and normaliser.is_on:
        return None
    sizes = (np.abs(rows, dtype=np.float64).mean(axis=0).max() for rows in seen.inputs())
    size = max(sizes, default=0.0)
    if not (size > _LARGE or 0 < size < _SMALL):
        return None
    return (
        f"reads observations whose largest entry is about {size:.3g} in size, and networks learn "
        "from sizes near 1. Start a new run with normalize_observations=True, or scale them in "
        "the env."
    )


def reward_scale(seen: Evidence) -> str | None:
    """A critic learns from rewards that nothing scales, and that are far from 1 in size."""
    has_critic = "vf_loss" in seen.metrics or "qf_mean" in seen.metrics
    # A user's learner connectors may clip or scale them.
    if seen.policy.network.reward_normaliser.is_on or seen.settings.learner or not has_critic:
        return None
    size = math.sqrt(np.square(seen.rewards, dtype=np.float64).mean())
    if size <= _LARGE:
        size = seen.history.largest_reward
        if not 0 < size < _SMALL:
            return None
    return (
        f"gets rewards of about {size:.3g} in size, and critics learn from sizes near 1. Start a "
        "new run with normalize_rewards=True, or scale them in the env."
    )


def critic_explains_nothing(seen: Evidence) -> str | None:
    """The critic has never explained a tenth of its targets' variance.

    One that once did is left alone: when a task is solved, the targets hardly vary any more.
    """
    history, runners = seen.history, seen.runners
    if history.critic_has_explained or (now := seen.metrics.get("vf_explained_var")) is None:
        return None
    history.explained_variance += 0.3 * (max(0.0, now) - history.explained_variance)
    history.critic_has_explained = history.explained_variance > 0.1
    lowest, highest = runners["episode_return_min"], runners["episode_return_max"]
    is_constant = not history.largest_reward or (lowest is not None and lowest == highest)
    is_early = history.decisions < max(_DECISIONS_FOR_CRITIC, 8 * len(seen.rewards))
    if history.critic_has_explained or is_constant or is_early:
        return None
    causes = [] if seen.policy.network.reward_normaliser.is_on else ["set normalize_rewards=True"]
    if getattr(seen.settings, "vf_clip_param", None):
        causes.append("unset vf_clip_param")
    if getattr(seen.settings, "vf_loss_coeff", 1) < 0.1:
        causes.append("raise vf_loss_coeff")
    cure = " and ".join(causes) or (
        "try another lr or a lower gamma, and check that observations show what rewards depend "
        "on; model_config.use_lstm adds memory"
    )
    return (
        f"has a critic that explains {history.explained_variance:.0%} of the variance of its "
        f"returns after {history.decisions:,} decisions, so its advantages are mostly noise. To "
        f"mend that, {cure}."
    )


def entropy_collapsed(seen: Evidence) -> str | None:
    """The policy has all but stopped exploring, and has gained nothing by it."""
    first, now = seen.history.first_entropy, seen.metrics.get("entropy")
    if first is None or now is None or not seen.has_stalled:
        return None
    # A twentieth of the choices' entropy, or a Gaussian's deviation shrunk by e^2.
    values = seen.policy.layout.num_values
    if now >= (first - 2 * values if values else first / 20):
        return None
    return (
        f"has stopped exploring: its entropy fell from {first:.2f} to {now:.2f}, and its return is "
        f"not clearly better than at the start. Lower lr, or {_explore_more(seen)}."
    )


def note_kl(seen: Evidence) -> None:
    """Remember a KL past the limit. Every iteration counts, since one update can wreck a policy."""
    if (kl := seen.metrics.get("mean_kl_loss")) is not None:
        layout = seen.policy.layout
        if kl > max(0.5, 0.1 * (layout.num_choices + layout.num_values)):
            seen.history.kl_spike = kl, seen.result["num_env_steps_sampled_lifetime"]


def kl_exploded(seen: Evidence) -> str | None:
    """A recent update had a KL so large that its batch says little about the new policy."""
    if seen.history.kl_spike is None:
        return None
    kl, step = seen.history.kl_spike
    if seen.result["num_env_steps_sampled_lifetime"] > step + _KL_LISTED_STEPS:
        return None
    return (
        f"moved by a KL of {kl:.3g} in the updates before step {step:,}, where 0.01 to 0.05 is "
        "usual. Lower lr or num_epochs, or raise train_batch_size."
    )


def actions_at_bounds(seen: Evidence) -> str | None:
    """A Box action keeps to one bound, or to both while the return has stalled."""
    layout = seen.policy.layout
    is_scaled = layout.num_values and seen.settings.normalize_actions and layout.is_bounded
    # An actor that maximises a barely trained Q critic runs to the bounds, and later comes back.
    is_early = "qf_mean" in seen.metrics and seen.history.decisions < _DECISIONS_FOR_Q_CRITIC
    if not is_scaled or is_early or seen.is_offline or not len(actions := seen.box_actions()):
        return None
    values = np.ascontiguousarray(actions[:: 1 + len(actions) // 256].T)
    sides = {"its upper bound": values, "its lower bound": -values}
    if seen.has_stalled:
        sides["its bounds"] = abs(values)
    for place, side in sides.items():
        # Exploration noise carries half of a saturated policy's actions a little way inside.
        is_stuck = (side > 0.6).sum(axis=1) >= 0.95 * side.shape[1]
        if is_stuck.any() and (is_stuck := is_stuck & ((side > 0.95).mean(axis=1) > 0.4)).any():
            is_wide = (seen.settings.network.initial_std or 0) > 1
            setting = "model_config.initial_std" if is_wide else "lr"
            return (
                f"keeps entry {is_stuck.argmax()} of its Box actions at {place}. If the best "
                f"action lies beyond, widen the env's action_space; if not, lower {setting}."
            )
    return None


def q_values_diverged(seen: Evidence) -> str | None:
    """The mean Q-value is several times what the largest reward could ever add up to."""
    if (q := seen.metrics.get("qf_mean")) is None or "targets_above_v_max" in seen.metrics:
        return None  # Atoms bound it.
    history, settings = seen.history, seen.settings
    if settings.gamma < 1:
        horizon = 1 / (1 - settings.gamma)
    else:
        lengths = seen.runners["episode_len_mean"], seen.runners["running_episode_len_mean"]
        horizon = max(history.longest_mean_episode, *(length or 1.0 for length in lengths))
        history.longest_mean_episode = horizon
    normaliser = seen.policy.network.reward_normaliser
    unit = normaliser.scale  # A new critic's outputs are of this size.
    # Learner connectors may change rewards: ScaleRewards gives up to 10. SAC adds its entropy.
    reward = max(history.largest_reward, unit * normaliser.is_on, 10.0 if settings.learner else 0.0)
    reward += seen.metrics.get("intrinsic_reward_mean", 0)
    reward += seen.metrics.get("alpha_value", 0) * unit * abs(seen.metrics.get("entropy", 0))
    if abs(q) <= 3 * reward * horizon + 10 * unit:
        return None
    is_soft = getattr(settings, "tau", 1) < 1
    slower = "lower tau" if is_soft else "raise target_network_update_freq"
    steadier = [name for name in ("double_q", "twin_q") if not getattr(settings, name, True)]
    return (
        f"has Q-values of about {q:.3g}, though its rewards can add up to no more than "
        f"{reward * horizon:.3g} in size. Lower lr or gamma, or {slower}"
        f"{''.join(f', and turn on {name}' for name in steadier)}."
    )


def returns_outside_support(seen: Evidence) -> str | None:
    """A categorical critic's targets often lie beyond its atoms, and are clipped."""
    for metric, name, cure in (
        ("targets_below_v_min", "v_min", "lower"),
        ("targets_above_v_max", "v_max", "higher"),
    ):
        if (share := seen.metrics.get(metric, 0)) > 0.02:
            return (
                f"has {share:.0%} of its targets beyond {name} ({getattr(seen.settings, name):g}), "
                "where they are clipped, so it cannot tell such returns apart. Start a new run "
                f"with a {cure} {name}: the two must span the discounted returns, with "
                "what any learner connector does to the rewards."
            )
    return None


def _explore_more(seen: Evidence) -> str:
    names = "entropy_coeff", "epsilon", "target_entropy", "exploration_noise"
    return next((f"raise {name}" for name in names if hasattr(seen.settings, name)), "explore more")


# Each check, under its name as the code, with how many times in a row it must find something.
# Causes come before their effects.
CHECKS: dict[Callable[[Evidence], str | None], int] = {
    no_reward: 1,
    observation_scale: 1,
    reward_scale: 1,
    kl_exploded: 1,
    q_values_diverged: 2,
    returns_outside_support: 2,
    critic_explains_nothing: 1,
    entropy_collapsed: 3,
    actions_at_bounds: 5,
}
