"""MADDPG's joint rows against the game, and its loss against a plain reference."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple

from rondo import ConfigError, DQNConfig, MADDPGConfig, PolicySpec
from rondo.config.upgrading import upgraded
from rondo.fused.flat_parameters import flat_weights
from tests.support import MADDPG, gathered, joint_batch, learner_of, train
from tests.toy_envs import GAMES, AnySpaces, Life, ParallelGame, Quiz, Returning

LIVES = {
    "red_0": Life(0, 2),
    "red_1": Life(0, 4, True),
    "red_2": Life(1, 6, True),
    "blue_0": Life(0, 3),
    "blue_1": Life(2, 7),
}
TEAMS = {
    "policies": {
        "red": PolicySpec(),
        "frozen": PolicySpec(config=DQNConfig(), explore=True),
        "bot": PolicySpec(act=lambda obs: int(obs[2]) % 3),
    },
    "policy_mapping": {"red_*": "red", "blue_0": "frozen", "blue_1": "bot"},
    "policies_to_train": ["red"],
}


def by_row(moment):
    """For each row, {member: (which embedder reads it, its observation)}."""
    count, members = moment["present"].shape
    rows = [{} for _ in range(count)]
    for source, seen in enumerate(moment["seen"]):
        for place, obs in zip(*seen, strict=True) if seen else ():
            rows[place // members][int(place % members)] = source, obs
    assert [sorted(row) for row in rows] == [p.nonzero()[:, 0].tolist() for p in moment["present"]]
    return rows


def observed(row):
    return {member: tuple(obs.tolist()) for member, (_, obs) in row.items()}


@pytest.mark.parametrize("kind", ["parallel", "dict-lingering"])
@pytest.mark.parametrize("n_step", [1, 3])
@pytest.mark.parametrize(
    ("named", "read"),
    [(None, [0, 1, 2]), (["blue_*"], [0, 1, 2, 3, 4]), (["blue_1"], [0, 1, 2, 4])],
)
def test_the_critic_reads_what_happened(start, kind, n_step, named, read):
    own = {"n_step": n_step, "gamma": 0.5, "critic_agents": named, "rollout_fragment_length": 3}
    algo = start(MADDPG, lambda: GAMES[kind](LIVES), steps=42, **own, **TEAMS)
    algo.train()
    played = {obs: action for _, obs, action in gathered(algo, "moves")}
    batch, lives, steps = joint_batch(learner_of(algo, "red")), list(LIVES.values()), set()
    pairs = zip(by_row(batch["now"]), by_row(batch["next"]), strict=True)
    for row, (now, after) in enumerate(pairs):
        tag, _, t = next(iter(observed(now).values()))
        end = t - np.log2(batch["discounts"][row].item())
        limit = min(t + n_step, 4 if t < 4 else 6)  # A truncated agent is valued where it stopped.
        assert end == limit or (end in (2, 3) and t < end < limit)  # A death may cut it short.
        steps.add(t)
        acting = {m: (tag, a, t) for m, a in enumerate(read) if lives[a].start <= t < lives[a].end}
        assert observed(now) == acting
        assert observed(after) == {
            m: (tag, a, end)
            for m, a in enumerate(read)
            if lives[a].start <= end < lives[a].end + lives[a].truncated
        }
        for member, agent in enumerate(read):
            one_hot = np.eye(3)[played[acting[member]]] if member in acting else np.zeros(3)
            assert batch["now"]["actions"][row, member].tolist() == one_hot.tolist()
            if agent < 3 and member in acting:
                paid = range(int(t), int(min(end, lives[agent].end)))
                total = sum(0.5 ** (s - t) * (s + 1 + agent / 4) for s in paid)
                assert batch["rewards"][row, member] == total
            if agent >= 3 and member in after and end < 6:
                next_action = batch["next"]["actions"][row, member]
                assert next_action.tolist() == np.eye(3)[played[tag, agent, end]].tolist()
    assert steps == set(range(6))


def test_n_steps_do_not_reach_into_an_agents_next_life(start):
    algo = start(MADDPG, Returning, n_step=3, gamma=1.0)
    algo.train()
    batch = joint_batch(learner_of(algo))
    targets = learner_of(algo).targets(batch).view(-1, 2)
    last = [row for row, now in enumerate(by_row(batch["now"])) if 1 in now and now[1][1][2] == 1]
    assert set(targets[last, 1].tolist()) == {2.25}


def test_under_a_mapping_function_the_critic_reads_whoever_the_learner_drives(start):
    def draw(agent, episode):
        return "ours" if episode.id_ >> agent & 1 else "theirs"

    own = {"policies": ["ours", "theirs"], "policies_to_train": ["ours"], "policy_mapping_fn": draw}
    algo = start(MADDPG, lambda: ParallelGame(dict.fromkeys(range(3), Life(0, 2))), steps=96, **own)
    algo.train()
    teams = set()
    for now in by_row(joint_batch(learner_of(algo, "ours"))["now"]):
        bits = int(next(iter(observed(now).values()))[0] * 2**20)
        assert sorted(now) == [agent for agent in range(3) if bits >> agent & 1]
        teams.add(bits % 8)
    assert teams == set(range(1, 8))


class Mixed(ParallelGame):
    """red_2 has other spaces: a choice, and a value from 10 to 20. red_0 and red_1 may not
    play the step's number modulo 3."""

    def __init__(self):
        super().__init__({**LIVES, "red_2": Life(1, 6, True, obs_size=4)})
        self.action_spaces["red_2"] = Tuple([Discrete(2), Box(10, 20, (1,))])

    def masks(self):
        return {a: {"action_mask": np.arange(3) != self.t % 3} for a in ("red_0", "red_1")}

    def reset(self, **arguments):
        return super().reset(**arguments)[0], self.masks()

    def step(self, actions):
        assert self.t % 3 not in (actions.get("red_0"), actions.get("red_1"))
        return *super().step(actions)[:4], self.masks()


def plain_action(actor, obs, temperature):
    outputs, options = actor(obs[None])[0], actor.layout.num_logits
    logits = outputs[:options] + torch.arange(options) / 4
    if options == 3:
        logits = logits.masked_fill(torch.arange(3) == obs[2] % 3, -torch.inf)
    soft = (logits / temperature).softmax(0)
    choice = torch.eye(options)[soft.argmax()] + soft - soft.detach()
    return torch.cat([choice, outputs[options:].tanh()]), outputs


def plain_q(critic, row, actions, member):
    seen = [None] * len(critic.embedders)
    for source in {source for source, _ in row.values()}:
        places = [m for m in row if row[m][0] == source]
        seen[source] = torch.tensor(places), torch.stack([row[m][1] for m in places])
    present = torch.tensor([[float(m in row) for m in range(len(actions))]])
    embeddings, contexts = critic.read(seen, present, actions[None])
    return critic(row[member][0], embeddings[[member]], contexts[[member]], actions[[member]])[0]


def test_targets_and_gradients_match_a_plain_reference(start):
    own = {
        **TEAMS,
        "policies": {**TEAMS["policies"], "arm": PolicySpec()},
        "policy_mapping": {"red_2": "arm", **TEAMS["policy_mapping"]},
        "policies_to_train": ["red", "arm"],
    }
    own |= {"critic_agents": ["blue_*"], "gumbel_temperature": 0.7, "policy_regularization": 0.3}
    algo = start(MADDPG, Mixed, lr=0.05, tau=0.3, **own)
    train(algo, 3)
    learner = learner_of(algo, "red")
    assert learner is learner_of(algo, "arm")
    learner.generator = SimpleNamespace(gumbel=lambda size: np.indices(size)[1] / 4)
    batch = joint_batch(learner, 24) | {"weights": torch.linspace(0.1, 1, 24)}
    targets, worst = learner.targets(batch).view(24, -1), np.zeros(24)
    critic_terms, actor_terms = ([], []), ([], [])
    pairs = zip(by_row(batch["now"]), by_row(batch["next"]), strict=True)
    for row, (now, after) in enumerate(pairs):
        next_actions = batch["next"]["actions"][row].clone()
        for member, (p, obs) in after.items():
            if p < 2:
                next_actions[member] = plain_action(learner.target_actors[p], obs, 0.7)[0]
        for member, (p, obs) in ((m, seen) for m, seen in now.items() if seen[0] < 2):
            target, actions = batch["rewards"][row, member], batch["now"]["actions"][row].clone()
            if member in after:
                target = target + 0.95 * plain_q(learner.target_critic, after, next_actions, member)
            assert targets[row, member].item() == pytest.approx(target.item(), abs=1e-4)
            error = plain_q(learner.critic, now, actions.clone(), member) - target
            scale = learner.actors[p].reward_normaliser.scale
            critic_terms[p].append(batch["weights"][row] * (error / scale) ** 2)
            worst[row] = max(worst[row], abs(error.item()))
            actions[member], outputs = plain_action(learner.actors[p], obs, 0.7)
            worth = plain_q(learner.critic, now, actions, member)
            actor_terms[p].append(0.3 * outputs.square().mean() - worth / scale)

    losses = [sum(torch.stack(terms).mean() for terms in critic_terms)]
    losses += [torch.stack(terms).mean() for terms in actor_terms]
    loss, _, errors = learner.backward(batch)
    assert loss == pytest.approx(sum(losses).item(), rel=1e-4)
    np.testing.assert_allclose(errors, worst, atol=1e-4)
    for optimiser, own_loss in zip(learner.runtime.optimisers, losses, strict=True):
        parts = torch.autograd.grad(own_loss, optimiser.parameters)
        expected = torch.cat([part.ravel() for part in parts]).numpy()
        assert np.abs(expected).max() > 0.01
        np.testing.assert_allclose(optimiser.gradient, expected, atol=2e-4, rtol=1e-3)


def test_the_critic_learns_what_a_scripted_agents_action_is_worth_only_if_it_reads_it(start):
    class Dependent(ParallelGame):
        def pay(self, agent):
            return float(self.open["b"].action == 0) * 4

    own = {"policies": {"a": PolicySpec(), "b": PolicySpec(act="random")}, "eager": True}
    lives, losses = dict.fromkeys("ab", Life(0, 1)), []
    for named in None, ["b"]:
        algo = start(MADDPG, lambda: Dependent(lives), steps=64, critic_agents=named, **own)
        losses.append(train(algo, 8)["learners"]["a"]["critic_loss"])
    assert losses[0] > 3 / 16 and losses[1] < 0.1 / 16  # A variance of 3.56, in units of 4.


def test_all_targets_trail_by_tau_and_the_critic_has_its_own_rate(start):
    algo = start(MADDPG, ParallelGame, policies=["a", "b"], tau=0.25, lr=0.1, critic_lr=0.01)
    learner = learner_of(algo, "a")
    targets = [learner.target_critic, *learner.target_actors]
    before = [flat_weights(target).copy() for target in targets]
    algo.train()
    modules = zip([learner.critic, *learner.actors], targets, before, [0.01, 0.1, 0.1], strict=True)
    for module, target, old, rate in modules:
        assert np.abs(flat_weights(module) - old).max() == pytest.approx(rate, rel=1e-3)
        np.testing.assert_allclose(
            flat_weights(target), 0.75 * old + 0.25 * flat_weights(module), atol=1e-6
        )


def test_box_actions_get_the_scheduled_noise_and_are_stored_as_played(start, compute):
    own = {"exploration_noise": [[0, 0.2], [400, 0.0]], "lr": 0, "compute": compute}
    algo = start(MADDPG, lambda: AnySpaces(Discrete(1), Box(10, 20, (1,))), steps=400, **own)
    algo.train()
    played = np.ravel(gathered(algo, "actions"))
    assert played.std() == pytest.approx(1, abs=0.1)
    stored = 15 + 5 * joint_batch(learner_of(algo))["now"]["actions"].numpy().reshape(-1, 1)
    assert np.abs(stored - played).min(axis=1).max() < 1e-5
    algo.foreach_env(lambda env: env.actions.clear())
    algo.train()
    assert np.ravel(gathered(algo, "actions")) == pytest.approx(algo.get_policy().act(0)[0])


@pytest.mark.parametrize("kind", ["aec", "dict-turns"])
def test_a_turn_based_env_is_refused(start, kind):
    with pytest.raises(ConfigError, match=r"'team'.*turn-based.*Use PPO, MAPPO or DQN"):
        start(MADDPG, lambda: GAMES[kind](), policies=["team"]).train()


@pytest.mark.parametrize(
    ("actions", "settings", "message"),
    [
        (Dict(a=Box(0, np.inf, (1,))), {}, "'team'.*finite bounds"),
        (Box(0, 1, (1,)), {"normalize_actions": False}, "'team'.*normalize_actions"),
        (Discrete(2), {"critic_agents": ["default_agnt"]}, "'team'.*'default_agnt'.*mean"),
    ],
)
def test_what_cannot_work_is_refused_when_built(start, actions, settings, message):
    with pytest.raises(ConfigError, match=message):
        start(MADDPG, lambda: AnySpaces(action_space=actions), policies=["team"], **settings)


CLIMBING = np.array([[11, -30, 0], [-30, 7, 6], [0, 0, 5]])  # Claus and Boutilier 1998.


class Climbing(ParallelGame):
    def __init__(self):
        super().__init__(dict.fromkeys("ab", Life(0, 1)))

    def view(self, agent):
        return np.zeros(3, np.float32)

    def play(self, actions):
        self.payoff = float(CLIMBING[actions["a"], actions["b"]])
        return super().play(actions)

    def pay(self, agent):
        return self.payoff


def test_the_critic_finds_the_climbing_games_payoffs_as_the_papers_form_does(start):
    own = {"policies": ["a", "b"], "epsilon": 1.0, "eager": True, "lr": 0.01}
    algo = start(MADDPG, Climbing, steps=32, model_config={"fcnet_hiddens": [32, 32]}, **own)
    train(algo, 30)
    learner = learner_of(algo, "a")
    batch = joint_batch(learner)
    now, rewards = batch["now"], batch["rewards"][:, 0]
    embeddings, contexts = learner.critic.read(now["seen"], now["present"], now["actions"])
    mine, others = now["actions"][:, 0], now["actions"][:, 1].argmax(1)
    inputs = 0, embeddings[::2], contexts[::2], mine
    np.testing.assert_allclose(learner.critic(*inputs).detach(), rewards, atol=1)

    torch.manual_seed(0)
    paper = torch.nn.Sequential(torch.nn.Linear(6, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))
    optimiser = torch.optim.Rprop(paper.parameters())
    for _ in range(200):
        optimiser.zero_grad()
        (paper(now["actions"].flatten(1))[:, 0] - rewards).square().mean().backward()
        optimiser.step()
    joint = now["actions"].flatten(1).clone().requires_grad_()
    np.testing.assert_allclose(paper(joint)[:, 0].detach(), rewards, atol=1)

    # Both fit. But the paper's gradient, which its actor climbs, is not the options' payoffs.
    def error(worth):
        gaps = worth.detach().numpy() - CLIMBING[:, others].T
        return np.abs(gaps - gaps.mean(1, keepdims=True)).max()

    assert error(learner.critic.option_values(*inputs) * learner.reward_scale) < 1
    assert error(torch.autograd.grad(paper(joint).sum(), joint)[0][:, :3]) > 5


@pytest.mark.parametrize(("update", "least", "most"), [("advantages", 0, 0.02), ("gumbel", 0.1, 1)])
def test_the_default_critic_can_value_two_choices_that_only_pay_together(
    start, update, least, most
):
    def parity():
        return Quiz(MultiDiscrete([2, 2]), lambda cue, action: action.sum() % 2 == cue)

    own = {"choice_update": update, "eager": True, "critic_lr": 0.02, "lr": 0}
    own |= {"epsilon": 1.0} if update == "advantages" else {}
    algo = start(MADDPG, parity, steps=32, model_config={"fcnet_hiddens": [32]}, **own)
    assert least <= train(algo, 20)["learners"]["default_policy"]["critic_loss"] <= most
    if update == "advantages":
        algo.reconfigure({"lr": 0.02})
        train(algo, 10)
        assert algo.evaluate(10)["env_runners"]["episode_return_mean"] == 1


@pytest.mark.parametrize(("update", "earns"), [("advantages", 1), ("gumbel", 0)])
def test_an_option_that_was_costly_at_first_comes_back(start, update, earns):
    """As an attack does, which only pays once an agent has learnt to close in."""
    price = [-1]

    def shop():
        return Quiz(Discrete(3), lambda cue, action: price[0] * (action == 2))

    own = {"choice_update": update, "eager": True, "policy_regularization": 0}
    algo = start(MADDPG, shop, steps=32, replay_buffer_config={"capacity": 200}, **own)
    train(algo, 10)
    assert algo.evaluate(4)["env_runners"]["episode_return_mean"] == 0
    price[0] = 1
    train(algo, 15)
    assert algo.evaluate(4)["env_runners"]["episode_return_mean"] == earns


def test_choices_are_epsilon_greedy_among_the_allowed_options(start):
    algo = start(
        MADDPG, Mixed, steps=600, lr=0, epsilon=0.4, policy_mapping={"red_2": "arm", "*": "p"}
    )
    assert algo.train()["learners"]["p"]["epsilon"] == 0.4
    policy, moves = algo.get_policy("p"), [m for m in gathered(algo, "moves") if m[0] == "red_1"]
    greedy = [policy.act(obs, {"action_mask": np.arange(3) != obs[2] % 3}) for _, obs, _ in moves]
    assert np.mean([move[2] for move in moves] != np.array(greedy)) == pytest.approx(0.2, abs=0.06)


def test_a_run_saved_before_there_was_a_choice_keeps_the_gumbel_softmax():
    assert upgraded({"algorithm": "MADDPG"})["choice_update"] == "gumbel"
    assert MADDPGConfig().choice_update == "advantages"
    assert MADDPGConfig().training(gumbel_temperature=2).choice_update == "gumbel"


def test_a_restore_keeps_the_saved_update_unless_the_config_names_one(start, tmp_path):
    path = start(MADDPG, ParallelGame, choice_update="gumbel").save(tmp_path / "saved")
    assert (algo := start(MADDPG, ParallelGame)).restore(path) == {}
    assert algo.config.choice_update == "gumbel"
    changes = start(MADDPG, ParallelGame, choice_update="advantages").restore(path)
    assert changes == {"choice_update": ("gumbel", "advantages")}
