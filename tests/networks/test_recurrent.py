"""LSTMs and GRUs: chunks, stored states, padding, and learning to remember."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from rondo import ConfigError, PolicySpec, PPOConfig
from rondo.connectors import CutSequences, FrameStacking, MeanStdFilter
from rondo.networks import counted_rows
from tests.connectors.helpers import Film, Tap, learn_from, loss_and_gradient, spy_on_loss
from tests.support import PPO, train
from tests.toy_envs import GAMES, Life, ParallelGame
from tests.training.test_states import LIVES, assert_continues

on_policy = pytest.mark.only("PPO", "MAPPO")
cells = pytest.mark.parametrize("cell", ["use_lstm", "use_gru"])


def memory(cell="use_lstm", **keys):
    return {"model_config": {cell: True, "lstm_cell_size": 8, "fcnet_hiddens": [8], **keys}}


def scramble(algo):
    """A new policy is near uniform whatever it sees, which would hide a wrong input or state."""
    generator, weights = np.random.default_rng(0), algo.get_weights()["default_policy"]
    wild = {n: generator.normal(size=x.shape) for n, x in weights.items() if "weight" in n}
    algo.set_weights({"default_policy": weights | wild})


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 7)), min_size=1), st.integers(1, 5))
def test_chunks_match_a_plain_loop(steps, length):
    successors, going, episodes = [-1] * len(steps), {}, []
    for row, (agent, fate) in enumerate(steps):
        if agent in going:
            successors[going[agent][-1]] = row
        else:
            episodes.append(going.setdefault(agent, []))
        going[agent].append(row)
        if fate < 2:  # It terminates, or is truncated and so links to the tail.
            successors[going.pop(agent)[-1]] = (-1, len(steps))[fate]
    wanted = [rows[at : at + length] for rows in episodes for at in range(0, len(rows), length)]
    rows = np.arange(len(steps))
    columns = {"obs": rows + 1, "state_in": rows, "loss_mask": rows >= 0}
    out = learn_from(CutSequences(length), columns, successors)
    assert out["obs"].tolist() == [[r + 1 for r in w] + [0] * (length - len(w)) for w in wanted]
    assert out["state_in"].tolist() == [chunk[0] for chunk in wanted]
    assert (out["loss_mask"] == (out["obs"] > 0)).all()


@on_policy
@cells
@pytest.mark.parametrize(("api", "shared"), [("parallel", False), ("aec", True)])
def test_the_learner_recomputes_the_runners_log_probabilities(recipe, build, cell, api, shared):
    @torch.no_grad()
    def compare(learner, batch):
        distribution, values = learner.forward(batch)
        rows = counted_rows(batch, ("actions", "action_logp", "vf_preds"))
        assert_allclose(distribution.log_prob(rows["actions"]), rows["action_logp"], atol=1e-5)
        assert_allclose(values, rows["vf_preds"], atol=1e-5)
        return batch["state_in"].any(), rows["action_logp"].std()

    spy, notes = spy_on_loss(recipe, compare)
    shared &= recipe is PPO
    own = memory(cell, max_seq_len=2, vf_share_layers=shared, lstm_use_prev_action=True)
    own |= {"env_to_module": [MeanStdFilter()], "learner_class": spy, "lr": 0}
    # Episodes outlast chunks and batches, and the filter's statistics move all the while.
    algo = build(lambda: GAMES[api](LIVES), steps=22, **own)
    scramble(algo)
    train(algo, 3)
    assert len(notes) >= 3 and any(stored and spread > 0.1 for stored, spread in notes)


@on_policy
@cells
def test_padding_counts_in_no_loss_gradient_or_statistic(recipe, build, cell):
    runs = []
    for length in 3, 20:
        spy, notes = spy_on_loss(recipe, loss_and_gradient)
        own = memory(cell, max_seq_len=length) | {"minibatch_size": 12, "entropy_coeff": 0.1}
        result = build(lambda: Film(3), learner_class=spy, **own).train()
        assert result["learners"]["default_policy"].pop("compute") == "torch"
        runs.append((result["learners"]["default_policy"], notes))
    (short, short_notes), (padded, padded_notes) = runs
    assert padded == pytest.approx(short, rel=1e-5)
    assert (padded["num_module_steps_trained"], len(padded_notes)) == (24, 2)
    for (numbers, gradient), (wanted, reference) in zip(padded_notes, short_notes, strict=True):
        assert numbers == pytest.approx(wanted, rel=1e-5)
        assert_allclose(gradient, reference, atol=1e-6)


def test_each_policy_has_its_own_max_seq_len(start):
    spy, notes = spy_on_loss(PPO, lambda learner, batch: (learner.policy_id, batch))
    base = PPOConfig().training(train_batch_size=80, num_epochs=1).learners(learner_class=spy)
    policies = {
        name: PolicySpec(config=base.copy().rl_module(**memory(max_seq_len=length)))
        for name, length in {"a": 5, "b": 33}.items()
    }
    lives = dict.fromkeys("ab", Life(0, 40))
    own = {"policies": policies, "policy_mapping": {"a": "a", "b": "b"}}
    start(PPO, lambda: ParallelGame(lives), steps=80, **own).train()
    batches = dict(notes)
    assert (batches["a"]["obs"].shape, batches["b"]["obs"].shape) == ((16, 5, 3), (4, 33, 3))
    assert sorted(batches["b"]["seq_lens"].tolist()) == [7, 7, 33, 33]


def test_an_episodes_end_clears_only_its_own_envs_memory(start):
    own = {"env_to_module": [FrameStacking(2)], "learner": [tap := Tap()], **memory()}
    train(start(PPO, Film, num_envs_per_env_runner=4, **own), 3)
    for batch in tap.batches():
        starts = batch["obs"][:, 3] == 0
        assert 0 < starts.sum() < len(starts)
        assert (batch["state_in"].any(axis=1) == ~starts).all()
        assert (batch["obs"][:, 0] == batch["obs"][:, 2] * ~starts).all()


class ManyChoices(Film):
    action_space = spaces.Discrete(20)


@cells
def test_actors_start_blank_and_act_as_the_runner_did(start, cell):
    own = memory(cell, lstm_use_prev_action=True, lstm_use_prev_reward=True)
    algo = start(PPO, ManyChoices, env_to_module=[MeanStdFilter()], **own)
    algo.train()
    scramble(algo)
    algo.evaluate(8)
    policy, played = algo.get_policy(), []
    for episodes in algo.foreach_env(lambda env: env.episodes, evaluation=True):
        for episode in episodes:
            actor, actions = policy.actor(), [action for _, action, _ in episode[1:]]
            assert [actor.act(obs, reward) for obs, _, reward in episode[:-1]] == actions
            played += actions
    assert len(set(played)) > 2
    with pytest.raises(ConfigError, match=r"actor\(\)"):
        policy.act([1, 0])


@pytest.mark.only("MADDPG")
@cells
def test_maddpg_refuses_and_points_to_frame_stacking(build, cell):
    with pytest.raises(ConfigError, match=r"MAPPO.*FrameStacking"):
        build(Film, **memory(cell))


@on_policy
def test_a_recurrent_run_continues_bit_for_bit(recipe, caplog):
    own = memory(max_seq_len=3, lstm_use_prev_action=True) | {"rollout_fragment_length": 4}
    config = recipe.config(lambda: ParallelGame(LIVES), steps=22, **own)
    assert_continues(config.connectors(env_to_module=[MeanStdFilter()]), 2, caplog)


class Recall(ParallelGame):
    """Each agent is shown a cue of 0 or 1, and is paid two steps later for answering with it; agent
    b, with the other one. The mask always forbids action 2, and says nothing of the cue."""

    def __init__(self):
        super().__init__(dict.fromkeys("ab", Life(0, 3)))
        seen = spaces.Dict(cue=spaces.Discrete(3), step=spaces.Box(0, 3, (1,)))
        space = spaces.Dict(seen=seen, action_mask=spaces.MultiBinary(3))
        self.observation_spaces = dict.fromkeys("ab", space)

    def begin(self, seed):
        self.t, self.cues = 0, {"a": seed % 2, "b": seed // 2 % 2}

    def view(self, agent):
        seen = {"step": [self.t], "cue": 2 if self.t else self.cues[agent]}
        return {"seen": seen, "action_mask": np.int8([1, 1, 0])}

    def play(self, actions):
        assert 2 not in actions.values()
        self.t += 1
        over = self.t == 3
        paid = {k: float(over and a == self.cues[k] ^ (k == "b")) for k, a in actions.items()}
        return paid, dict.fromkeys("ab", over), dict.fromkeys("ab", False)


def test_two_policies_learn_with_masks_an_lstm_and_a_dict(start):
    own = {"policies": ["a", "b"], "policy_mapping": {"a": "a", "b": "b"}, "lr": 0.02}
    algo = start(PPO, Recall, steps=192, eager=True, **own, **memory(vf_share_layers=True))
    result = algo.fit(episode_return=1.8, iterations=30, progress=False)
    assert result["stop_reason"] == "episode_return"
    scores = algo.evaluate(16, seed=0)["env_runners"]["module_episode_returns"]
    assert scores == {"a": [1] * 16, "b": [1] * 16}  # Without memory, half are lost.
