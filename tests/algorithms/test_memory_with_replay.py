"""DQN, SAC, TD3 and TQC with an LSTM, a GRU, or a user's module with memory."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import rondo
from rondo import ConfigError
from rondo.learning.transitions import with_histories
from tests.algorithms.replay_helpers import config_of, sample_of
from tests.support import learner_of, train
from tests.toy_envs import ParallelGame

LSTM = {"use_lstm": True, "lstm_cell_size": 16, "fcnet_hiddens": [16], "max_seq_len": 4}
GRU = {**LSTM, "use_lstm": False, "use_gru": True}


class Cue(gymnasium.Env):
    """Shows a side at first, and pays for taking it `delay` steps later."""

    observation_space = spaces.Dict(cue=spaces.Box(-1, 1, (1,)), is_last=spaces.Discrete(2))

    def __init__(self, delay=2, box=False):
        self.delay = delay
        self.action_space = spaces.Box(-1, 1, (1,)) if box else spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, self.steps = self.np_random.choice([-1, 1]), 0
        return {"cue": np.float32([self.side]), "is_last": 0}, self._info()

    def _info(self):
        is_box = isinstance(self.action_space, spaces.Box)
        return {} if is_box else {"action_mask": np.array([1, 0, 1])}

    def step(self, action):
        assert np.ndim(action) or action != 1
        done, self.steps = self.steps == self.delay, self.steps + 1
        reward = done * self.side * float(action[0] if np.ndim(action) else action - 1)
        obs = {"cue": np.float32([0]), "is_last": int(self.steps == self.delay)}
        return obs, reward, done, False, self._info()


class Remembering(rondo.Module):
    def __init__(self, observation_space, action_space, model_config):
        super().__init__()
        self.cell, self.head = nn.GRUCell(2, 16), nn.Linear(16, 2 if action_space.shape else 3)
        self.start = nn.Parameter(torch.full((16,), 0.1))

    def initial_state(self):
        return {"h": self.start}

    def forward(self, obs, state):
        h = self.cell(torch.cat([obs["cue"], obs["is_last"][:, None].float()], 1), state["h"])
        return {"q_values": self.head(h), "logits": self.head(h), "state": {"h": h}}


def cue_config(name, delay=1, **settings):
    return config_of(name, Cue, env_config={"delay": delay, "box": name != "DQN"}, **settings)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("DQN", {"model_config": LSTM, "replay_buffer_config": {"type": "prioritized"}}),
        ("DQN", {"module": Remembering, "model_config": {"max_seq_len": 4}}),
        ("SAC", {"model_config": GRU}),
        pytest.param(
            "SAC",
            {"module": Remembering, "model_config": {"max_seq_len": 4}},
            marks=pytest.mark.long,
        ),
        ("TD3", {"model_config": LSTM, "exploration_noise": 0.5, "actor_lr": 1e-3}),
        pytest.param(
            "TQC",
            {"model_config": LSTM, "n_quantiles": 5, "top_quantiles_to_drop_per_net": 1},
            marks=pytest.mark.long,
        ),
    ],
)
def test_it_learns_what_only_memory_can(name, settings):
    config = cue_config(name, lr=0.01, burn_in_len=2, tau=0.1, n_step=2, **settings)
    with config.training(training_intensity=8, target_network_update_freq=0).build() as algo:
        algo.fit(env_steps=1000, progress=False)
        assert algo.evaluate(10)["env_runners"]["episode_return_mean"] > 0.6


def test_stored_states_reach_past_the_start_of_a_sequence():
    """With weights that stay, a sequence gives the Q-values that its steps had when they acted."""
    model = {**LSTM, "max_seq_len": 2, "lstm_use_prev_action": True, "lstm_use_prev_reward": True}
    config = cue_config("DQN", delay=9, lr=0, burn_in_len=1, n_step=2, model_config=model)
    with config.build() as algo:
        train(algo, 3)
        learner = learner_of(algo)
        sampled, batch = sample_of(learner)
        ring, transform = learner.replay, learner.feed.transform
        for name, rows in ("obs", sampled.rows), ("next_obs", sampled.next_rows):
            one_step = {
                "obs": transform.reconstruct(ring, rows),
                "state_in": ring.columns["state_in"][rows],
            }
            one_step = learner.tensors(one_step)
            expected = learner.network.outputs(one_step)["q_values"]
            torch.testing.assert_close(learner.network(batch[name]), expected)
            torch.testing.assert_close(batch[name].latest, one_step["obs"])
        assert batch["obs"].state_in.any()
        with pytest.raises(ConfigError, match="has memory, so it needs the steps before"):
            learner.network(batch["obs"].latest)


@pytest.mark.parametrize("name", ["DQN", "SAC", "TD3", "TQC"])
def test_padding_and_burn_in_count_in_no_loss(name):
    with cue_config(name, delay=9, burn_in_len=3, model_config=LSTM).build() as algo:
        train(algo, 3)
        learner = learner_of(algo)
        sampled, _ = sample_of(learner)

        def loss():
            batch = learner.feed.batch_of(sampled)
            mask = batch["sequences"]["mask"]
            assert not mask.all()
            batch["sequences"]["obs"][~mask] = np.random.default_rng(len(losses)).normal()
            learner.generator = np.random.default_rng(0)
            return learner.loss(with_histories(learner.tensors(batch)))[0].item()

        losses = []
        losses.append(loss())
        burn_in = np.setdiff1d(sampled.sequences.rows, sampled.rows)
        assert len(burn_in)
        learner.replay.columns["actions"][burn_in] = 0
        losses.append(loss())
        learner.replay.columns["actions"][sampled.rows] = 0
        assert losses[0] == losses[1] != loss()


def test_kernels_and_torch_give_one_gradient():
    gradients = []
    for compute in "auto", "torch":
        config = cue_config("DQN", lr=0, burn_in_len=1, model_config=LSTM, compute=compute)
        with config.build() as algo:
            result = algo.train()["learners"]["default_policy"]
            assert result["compiled_layers"] == (compute == "auto")
            gradients.append(learner_of(algo).runtime.optimisers[0].gradient.clone())
    assert gradients[0].any()
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-3)


def test_each_step_is_stored_once_with_its_state():
    sizes = []
    for model in {"fcnet_hiddens": [16]}, LSTM:
        with cue_config("DQN", model_config=model).build() as algo:
            result = algo.train()["learners"]["default_policy"]
            sizes.append(
                (result["replay_size"], result["replay_bytes"] / result["replay_capacity"])
            )
    assert sizes[1] == (sizes[0][0], sizes[0][1] + 2 * 16 * 4)


def test_several_agents_each_keep_their_own_sequences():
    config = config_of("DQN", ParallelGame, model_config=GRU, burn_in_len=1, lr=0)
    with config.build() as algo:
        train(algo, 2)
        learner = learner_of(algo, algo.trained_policies[0])
        sampled, batch = sample_of(learner)
        stored = {"state_in": learner.replay.columns["state_in"][sampled.rows]}
        expected = learner.network.outputs(learner.tensors(stored) | {"obs": batch["obs"].latest})
        torch.testing.assert_close(learner.network(batch["obs"]), expected["q_values"])


def test_a_burn_in_that_the_replay_cannot_hold_is_refused():
    config = cue_config("DQN", model_config=LSTM, burn_in_len=3000)
    with pytest.raises(ConfigError, match=r"burn_in_len \(3000\).*replay_buffer_config.capacity"):
        config.build()


def test_burn_in_without_memory_is_warned_of(caplog):
    cue_config("DQN", burn_in_len=2).build().stop()
    assert "burn_in_len has no effect" in caplog.text


def test_a_critic_of_ones_own_reads_single_steps():
    class Critic(rondo.Module):
        def __init__(self, observation_space, action_space, model_config):
            super().__init__()
            self.layer = nn.Linear(4, 1)

        def forward(self, obs, actions):
            return self.layer(torch.cat([obs, actions], 1))

    with cue_config("SAC", model_config=LSTM, critic=Critic).build() as algo:
        assert algo.train()["learners"]["default_policy"]["qf_loss"] > 0
    Critic.initial_state = lambda self: torch.zeros(1)
    with pytest.raises(ConfigError, match="reads single steps"):
        cue_config("SAC", model_config=LSTM, critic=Critic).build()


def test_a_live_change_of_the_sequences_length_takes_effect_and_keeps_the_replay():
    with config_of("DQN", "CartPole-v1", model_config=LSTM | {"max_seq_len": 2}).build() as algo:
        train(algo, 4)
        algo.reconfigure({"model_config": {"max_seq_len": 6}})
        learner = learner_of(algo)
        assert len(learner.replay) >= 128
        assert sample_of(learner, 200)[0].sequences.lengths.max() == 6 + algo.config.n_step


@pytest.mark.parametrize(("name", "burn_in"), [("DQN", 0), ("SAC", 8), ("TD3", 8), ("TQC", 8)])
def test_the_defaults_for_memory(name, burn_in):
    def settings(**model):
        return config_of(name, Cue, model_config=model).settings

    assert settings(use_gru=True).burn_in_len == burn_in
    assert settings(use_gru=True).network.head_fcnet_hiddens == [64]
    assert settings(use_gru=True, head_fcnet_hiddens=[]).network.head_fcnet_hiddens == []
    assert settings(use_gru=False).network.head_fcnet_hiddens == []
