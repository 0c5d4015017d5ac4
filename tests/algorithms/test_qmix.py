"""QMIX and VDN: the mixer, the loss against a plain reference, and games with known answers."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, MultiDiscrete

from benchmarks.envs.two_step_game import TwoStepGame
from rondo import Algorithm, ConfigError, DQNConfig, Policy, PolicySpec, SelfPlay
from rondo.networks.mixers import MonotonicMixer
from tests.algorithms.test_maddpg import LIVES, TEAMS
from tests.support import DQN, QMIX, changed_policies, gathered, joint_batch, learner_of, train
from tests.toy_envs import GAMES, AnySpaces, Life, ParallelGame, Quiz, Returning
from tests.training.helpers import untimed
from tests.training.test_self_play import contest

GRU = {"fcnet_hiddens": [8], "use_gru": True, "lstm_cell_size": 4, "max_seq_len": 3}


def test_the_mixer_never_falls_when_an_agents_value_rises():
    torch.manual_seed(0)
    mixer, q = MonotonicMixer(5, 3, 8), (10 * torch.randn(2000, 3)).requires_grad_()
    for parameter in mixer.parameters():
        torch.nn.init.normal_(parameter)
    (slopes,) = torch.autograd.grad(mixer(torch.randn(2000, 5), q).sum(), q)
    assert slopes.min() >= 0 and slopes.std() > 0


class Stateful(ParallelGame):
    def state(self):
        return np.array([self.tag, self.t], np.float32)


def plain_values(learner, moves, tag, t):
    """By the game's own record: the team's Q at step t, and its target value there."""
    lives, taken, best = list(LIVES.values())[:3], torch.zeros(1, 3), torch.zeros(1, 3)
    for agent, life in enumerate(lives):
        obs = torch.tensor([[tag, agent, t]], dtype=torch.float32)
        q = learner.networks[0].policy_outputs(obs)[0]
        if life.start <= t < life.end:
            taken[0, agent] = q[moves.get((tag, agent, t), 0)]
        if life.start <= t < life.end + life.truncated:
            best[0, agent] = learner.targets[0].policy_outputs(obs)[0, q.argmax()]
    if learner.mixer is None:
        return taken.sum().item(), best.sum().item()
    state = torch.tensor([[tag, t]], dtype=torch.float32)
    return learner.mixer(state, taken).item(), learner.target_mixer(state, best).item()


@pytest.mark.parametrize(
    ("mixer", "lambda_", "n_step"), [("qmix", 0.6, 1), ("vdn", 0.5, 2), ("qmix", 0, 1)]
)
def test_errors_match_a_plain_reference_as_agents_die_join_and_are_truncated(
    start, mixer, lambda_, n_step
):
    own = {"mixer": mixer, "lambda_": lambda_, "n_step": n_step, "gamma": 0.9, "lr": 0.05}
    own |= {"normalize_observations": False, "normalize_rewards": False, **TEAMS}
    algo = start(QMIX, lambda: Stateful(LIVES), steps=28, **own)
    train(algo, 2)  # Whole episodes, and the targets now differ from their networks.
    learner, moves = learner_of(algo, "red"), {o: a for _, o, a in gathered(algo, "moves")}
    batch, lives = joint_batch(learner, 64), list(LIVES.values())[:3]
    first = dict(zip(*(batch["seen"][0][key].tolist() for key in ("places", "obs")), strict=True))
    steps = [
        next(first[3 * s + m] for m in range(3) if 3 * s + m in first)
        for s in batch["now"].tolist()
    ]
    counted = set(batch["now"].tolist())

    def target(tag, t, place):
        end = min(t + n_step, 6)
        paid = [
            sum(s + 1 + a / 4 for a, life in enumerate(lives) if life.start <= s < life.end)
            for s in range(t, end)
        ]
        later = plain_values(learner, moves, tag, end)[1]
        if place + end - t in counted and end not in (4, 6):  # Truncations stop the trace.
            later = (1 - lambda_) * later + lambda_ * target(tag, end, place + end - t)
        return sum(0.9**k * reward for k, reward in enumerate(paid)) + 0.9 ** (end - t) * later

    expected = [
        plain_values(learner, moves, tag, int(t))[0] - target(tag, int(t), place)
        for (tag, _, t), place in zip(steps, batch["now"].tolist(), strict=True)
    ]
    assert {t for _, _, t in steps} == set(range(6))
    np.testing.assert_allclose(learner.loss(batch)[1]["td_error"].detach(), expected, atol=1e-4)


@pytest.mark.parametrize("mixer", ["qmix", "vdn"])
def test_what_the_replay_holds_of_the_dead_and_of_opponents_counts_in_no_loss(start, mixer):
    algo = start(QMIX, lambda: ParallelGame(LIVES), steps=28, mixer=mixer, lambda_=0.5, **TEAMS)
    algo.train()
    learner = learner_of(algo, "red")
    before, columns = learner.loss(joint_batch(learner))[0].item(), learner.replay.columns
    absent = ~columns["present"]
    assert absent[: len(learner.replay)].any()
    columns["obs"][0][absent], columns["actions"][0][absent] = 1e3, 1
    assert learner.loss(joint_batch(learner))[0].item() == before
    columns["obs"][0][~absent] += 1
    assert learner.loss(joint_batch(learner))[0].item() != before


@pytest.mark.parametrize("burn_in", [0, 2])
def test_replayed_memories_are_those_that_acted_and_restart_with_each_life(start, compute, burn_in):
    own = {"lr": 0, "model_config": GRU, "burn_in_len": burn_in, "compute": compute}
    algo = start(QMIX, Returning, steps=48, **own)
    algo.train()
    learner = learner_of(algo)
    batch, network = joint_batch(learner, 64), learner.networks[0]
    (q,), history = learner.option_values(learner.networks, batch), batch["seen"][0]["obs"]
    observed = history[0][history[2]][history[3]]
    assert {(1.0, 1.0), (1.0, 3.0), (0.0, 5.0)} <= {tuple(obs[1:]) for obs in observed.tolist()}
    for (tag, agent, t), found in zip(observed.tolist(), q, strict=True):
        state = torch.zeros(1, network.state_size)
        for step in range(3 if agent == 1 and t >= 3 else 0, int(t) + 1):
            expected, state = network.step(torch.tensor([[tag, agent, step]]), state)
        np.testing.assert_allclose(found.detach(), expected[0].detach(), atol=1e-5)


@pytest.mark.parametrize(("mixer", "earns"), [("qmix", 8), ("vdn", 7)])
def test_the_two_step_game(start, mixer, earns):
    own = {"mixer": mixer, "epsilon": 1.0, "lr": 0.004, "policies": ["first", "second"]}
    algo = start(
        QMIX, TwoStepGame, steps=64, eager=True, model_config={"fcnet_hiddens": [64]}, **own
    )
    result = train(algo, 60)
    assert algo.evaluate(1)["env_runners"]["episode_return_mean"] == earns
    assert result["learners"]["first"] == result["learners"]["second"]


def test_it_learns_several_choices_under_masks(start):
    class Masked(Quiz):
        def action_masks(self):
            return np.array([1, 1, 0, 1, 1])

        def step(self, action):
            assert action[0] != 2
            return super().step(action)

    game = Masked, {"action_space": MultiDiscrete([3, 2]), "mark": lambda cue, a: sum(a == cue)}
    algo = start(QMIX, game[0], env_config=game[1], steps=64, eager=True)
    train(algo, 8)
    assert algo.evaluate(10)["env_runners"]["episode_return_mean"] == 2


def test_the_mixer_reads_the_state_or_else_the_observations(start):
    def width(env, **own):
        return learner_of(start(QMIX, env, **own)).mixer.first_bias[0].in_features

    assert width(Stateful) == 2
    assert width(Stateful, critic_input="observations") == width(ParallelGame) == 2 * (3 + 1)


def test_beside_frozen_and_scripted_players_it_resumes_exactly_and_can_be_taken_away(tmp_path):
    own = {"model_config": GRU, "lambda_": 0.5, "env_config": {"lives": LIVES}, **TEAMS}
    own["policies"] = {**TEAMS["policies"], "bot": PolicySpec(act="random")}
    config = QMIX.config(Stateful, steps=26, replay_buffer_config={"type": "prioritized"}, **own)
    with config.build() as algo:
        before = algo.get_weights()
        algo.train()
        path, results = algo.save(tmp_path / "saved"), [untimed(algo.train()) for _ in range(2)]
        assert changed_policies(before, algo.get_weights()) == {"red"}
        with Algorithm.from_checkpoint(path, config=config) as again:
            again.train()
            assert untimed(again.train()) == results[1]
            assert not changed_policies(again.get_weights(), algo.get_weights())
    assert Policy.from_checkpoint(path, "red").actor("red_0").act(np.zeros(3)) in range(3)


def test_opposing_teams_are_told_apart_by_name_and_warned_of_if_not(start, caplog):
    def game():
        return contest(agents=["red_0", "red_1", "blue_0", "blue_1"])

    mapping = {"policy_mapping": {"red_*": "red", "*": "blue"}}
    named = {team: PolicySpec(config={"team": team}) for team in ("red", "blue")}
    algo = start(QMIX, game, eager=True, steps=32, policies=named, **mapping)
    learners = train(algo, 12)["learners"]
    assert learners["red"]["qf_mean"] == pytest.approx(2, abs=0.3)
    assert learners["blue"]["qf_mean"] == pytest.approx(-2, abs=0.3)
    assert "cancel out" not in caplog.text
    train(start(QMIX, game, **mapping), 2)
    assert caplog.text.count("cancel out") == 1


def test_in_self_play_it_learns_from_its_own_side_alone(start):
    algo = start(QMIX, contest, steps=40, policies=["p"], callbacks_class=SelfPlay(interval=1))
    train(algo, 2)
    assert set(joint_batch(learner_of(algo, "p"))["rewards"].tolist()) == {-1, 0, 1}


@pytest.mark.parametrize(
    "env", ["lbforaging:Foraging-2s-8x8-2p-2f-coop-v3", "rware:rware-tiny-2ag-v2"]
)
def test_it_takes_the_cooperative_benchmarks_as_they_are(start, env):
    algo = start(QMIX, env, model_config=GRU)
    assert algo.agents == ["agent_0", "agent_1"]
    assert algo.train()["learners"]["default_policy"]["grad_norm"] > 0


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (lambda: AnySpaces(action_space=Box(0, 1, (1,))), {}, "Discrete or MultiDiscrete"),
        (GAMES["aec"], {}, "turn-based"),
        (ParallelGame, {"critic_input": "state"}, "no state"),
        (ParallelGame, {"replay_buffer_config": {"type": "hindsight"}}, "hindsight"),
        (contest, {"callbacks_class": SelfPlay(mirror=0.5)}, "both sides.*mirror=0"),
        (
            contest,
            {"policies": {"x": PolicySpec(config=DQNConfig()), "o": {}}, "mixer": "sum"},
            "vdn",
        ),
    ],
)
def test_what_cannot_work_is_refused(start, env, settings, message):
    with pytest.raises(ConfigError, match=message):
        start(QMIX, env, **settings)


@pytest.mark.parametrize(("saver", "runner"), [(DQN, QMIX), (QMIX, DQN)], ids=["DQN", "QMIX"])
def test_it_and_dqn_play_each_others_frozen_checkpoints(start, saver, runner, tmp_path):
    opponent = PolicySpec(checkpoint=start(saver, contest).save(tmp_path / "opponent"))
    algo = start(runner, contest, policies={"x": {}, "o": opponent}, policies_to_train=["x"])
    algo.train()
    with Algorithm.from_checkpoint(algo.save(tmp_path / "run"), trusted=True) as again:
        assert not changed_policies(again.get_weights(), algo.get_weights())
        assert again.get_policy("o").config.algorithm == saver.name


def test_the_rewards_of_an_opponent_that_the_mixer_reads_are_not_the_teams(start):
    class Late(ParallelGame):
        def pay(self, agent):
            return 100.0 * (agent == "b")

    own = {"policies": {"a": {}, "b": PolicySpec(act="random")}, "critic_agents": "b", "n_step": 3}
    algo = start(QMIX, lambda: Late({"a": Life(0, 4), "b": Life(1, 4)}), **own)
    algo.train()
    learner = learner_of(algo, "a")
    assert joint_batch(learner)["joint"][:, 1].any() and not joint_batch(learner)["rewards"].any()
