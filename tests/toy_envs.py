"""Small envs. Most keep a `ledger` of the rows that a learner ought to be given."""

import copy
from typing import NamedTuple

import gymnasium
import numpy as np
import pettingzoo
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

from tests.support import Row


def vector_of(make, mode, width=3):
    return lambda: SyncVectorEnv([make] * width, autoreset_mode=mode)


def box(size):
    return spaces.Box(-np.inf, np.inf, (size,))


class Counter(gymnasium.Env):
    """Observes (a tag of the episode, the step). Lasts 1 to 5 steps, and ends by termination, by
    truncation or by both. `present` changes the form in which it returns an observation."""

    observation_space, action_space = box(2), spaces.Discrete(3)

    def __init__(self, present=lambda obs: np.array(obs, np.float32)):
        self.present, self.ledger, self.seeds, self.scores = present, [], [], []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seeds.append(seed)
        self.tag = int(self.np_random.integers(2**16)) / 2**16
        self.length = int(self.np_random.integers(1, 6))
        self.flags = [(True, False), (False, True), (True, True)][self.np_random.integers(3)]
        self.t, self.score = 0, 0.0
        return self.present((self.tag, 0)), {}

    def step(self, action):
        assert self.t < self.length, "stepped after the end"
        before, self.t = (self.tag, self.t), self.t + 1
        reward, after = self.t + int(action) / 4, (self.tag, self.t)
        terminated, truncated = self.flags if self.t == self.length else (False, False)
        ending = terminated, truncated and not terminated, () if terminated else after
        self.ledger.append(Row(before, int(action), reward, *ending))
        self.score += reward
        if self.t == self.length:
            self.scores.append((self.score, self.length))
        return self.present(after), reward, terminated, truncated, {}


class AnySpaces(gymnasium.Env):
    """Observes samples of any space, refuses actions outside its own, and keeps both."""

    def __init__(self, observation_space=None, action_space=None, present=lambda obs: obs):
        self.observation_space = (
            box(2) if observation_space is None else copy.deepcopy(observation_space)
        )
        self.action_space = spaces.Discrete(2) if action_space is None else action_space
        self.present, self.acted_on, self.actions = present, [], []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.t = 0
        return self._look(), {}

    def step(self, action):
        assert self.action_space.contains(action), f"{action!r} is not in {self.action_space}"
        self.acted_on.append(self.obs)
        self.actions.append(copy.deepcopy(action))
        self.t += 1
        return self._look(), float(self.np_random.random()), False, self.t == 3, {}

    def _look(self):
        self.obs = self.observation_space.sample()
        return self.present(copy.deepcopy(self.obs))


class Chain(gymnasium.Env):
    """Pays `rewards` in turn, whatever the action. It shows the step as one-hot, or always the
    same state if `blind`."""

    action_space = spaces.Discrete(2)

    def __init__(self, rewards=(1.0,), truncates=False, blind=False):
        self.rewards, self.truncates, self.blind = rewards, truncates, blind
        self.observation_space = spaces.Discrete(1 if blind else len(rewards) + 1)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return 0, {}

    def step(self, action):
        self.t += 1
        over, obs = self.t == len(self.rewards), 0 if self.blind else self.t
        return obs, self.rewards[self.t - 1], over and not self.truncates, over, {}


class Quiz(gymnasium.Env):
    """One step: shows a cue of 0 or 1, and pays `mark(cue, action)`."""

    observation_space = spaces.Discrete(2)

    def __init__(self, action_space, mark):
        self.action_space, self.mark = action_space, mark

    def reset(self, *, seed=None, options=None):
        self.cue = seed % 2
        return self.cue, {}

    def step(self, action):
        return self.cue, float(self.mark(self.cue, action)), True, False, {}


class Life(NamedTuple):
    start: int
    end: int
    truncated: bool = False
    obs_size: int = 3


class Game:
    """The rules behind the three multi-agent APIs below. Each agent lives for a span of steps, is
    paid on every one of them, and observes (a tag of the episode, its number, the step). All the
    living move at once, or one at a time if `turns`. Any other set of actions is refused."""

    metadata = {}

    def __init__(self, lives=None, turns=False):
        self.lives, self.turns = lives or {"a": Life(0, 2), "b": Life(0, 5)}, turns
        self.possible_agents = list(self.lives)
        self.observation_spaces = {agent: box(life.obs_size) for agent, life in self.lives.items()}
        self.action_spaces = dict.fromkeys(self.lives, spaces.Discrete(3))
        self.ledger, self.seeds, self.moves = [], [], []

    @property
    def unwrapped(self):
        return self

    def view(self, agent):
        obs = np.zeros(self.lives[agent].obs_size, np.float32)
        obs[:3] = self.tag, self.possible_agents.index(agent), self.t
        return obs

    def living(self):
        return [agent for agent, life in self.lives.items() if life.start <= self.t < life.end]

    def movers(self):
        living = self.living()
        return [living[self.t % len(living)]] if self.turns and living else living

    def begin(self, seed):
        self.seeds.append(seed)
        self.t, self.tag, self.open = 0, seed % 2**20 / 2**20, {}

    def pay(self, agent):
        return self.t + self.possible_agents.index(agent) / 4

    def play(self, actions):
        """The rewards, terminations and truncations of those who were alive."""
        assert set(actions) == set(self.movers()), f"actions for {list(actions)} at {self.t}"
        for agent, action in actions.items():
            obs = tuple(self.view(agent).tolist())
            self.open[agent] = Row(obs, action, 0.0, False, False, ())
            self.moves.append((agent, obs, action))
        living, self.t = self.living(), self.t + 1
        rewards, terminated, truncated = {}, {}, {}
        for agent in living:
            life, rewards[agent] = self.lives[agent], self.pay(agent)
            terminated[agent] = self.t == life.end and not life.truncated
            truncated[agent] = self.t == life.end and life.truncated
            if row := self.open.get(agent):
                after = () if terminated[agent] else tuple(self.view(agent).tolist())
                total = row.reward + rewards[agent]
                self.open[agent] = Row(*row[:2], total, terminated[agent], truncated[agent], after)
                if self.t == life.end or agent in self.movers():
                    self.ledger.append(self.open.pop(agent))
        return rewards, terminated, truncated


class PettingZooGame(Game):
    def observation_space(self, agent):
        return self.observation_spaces[agent]

    def action_space(self, agent):
        return self.action_spaces[agent]


class ParallelGame(PettingZooGame, pettingzoo.ParallelEnv):
    def reset(self, seed=None, options=None):
        self.begin(seed)
        self.agents = self.living()
        return {a: self.view(a) for a in self.agents}, {a: {} for a in self.agents}

    def step(self, actions):
        rewards, terminated, truncated = self.play(actions)
        self.agents = self.living()
        obs = {agent: self.view(agent) for agent in (*self.agents, *rewards)}
        return obs, rewards, terminated, truncated, {agent: {} for agent in obs}


class DictGame(Game):
    """RLlib's style. If `lingering`, it goes on listing the ended, as done."""

    def __init__(self, lives=None, turns=False, lingering=False):
        super().__init__(lives, turns)
        self.lingering = lingering

    def reset(self, *, seed=None, options=None):
        self.begin(seed)
        return {agent: self.view(agent) for agent in self.movers()}, {}

    def step(self, actions):
        rewards, terminated, truncated = self.play(actions)
        for agent, life in self.lives.items():
            if self.lingering and life.end < self.t:
                rewards[agent], terminated[agent], truncated[agent] = 0.0, True, False
        ended = [agent for agent in rewards if terminated[agent] or truncated[agent]]
        obs = {agent: self.view(agent) for agent in (*self.movers(), *ended)}
        over = all(life.end <= self.t for life in self.lives.values())
        truncated["__all__"] = over and any(truncated.values())
        terminated["__all__"] = over and not truncated["__all__"]
        return obs, rewards, terminated, truncated, {}


class TurnGame(PettingZooGame, pettingzoo.AECEnv):
    def __init__(self, lives=None):
        super().__init__(lives, turns=True)

    def observe(self, agent):
        return self.view(agent)

    def reset(self, seed=None, options=None):
        self.begin(seed)
        self.leaving, self.rewards = [], {}
        self._cumulative_rewards = dict.fromkeys(self.lives, 0.0)
        self.terminations = dict.fromkeys(self.lives, False)
        self.truncations = dict.fromkeys(self.lives, False)
        self.infos = {agent: {} for agent in self.lives}
        self._select()

    def step(self, action):
        if self.leaving:
            assert action is None, "an ended agent must step with None"
            self.leaving.pop(0)
        else:
            self._cumulative_rewards[self.agent_selection] = 0.0
            self.rewards, terminated, truncated = self.play({self.agent_selection: action})
            self._accumulate_rewards()
            self.terminations |= terminated
            self.truncations |= truncated
            self.leaving = [agent for agent in terminated if terminated[agent] or truncated[agent]]
        self._select()

    def _select(self):
        self.agents = self.leaving + self.living()
        self.agent_selection = next(iter(self.leaving + self.movers()), None)


GAMES = {
    "parallel": ParallelGame,
    "aec": TurnGame,
    "dict": DictGame,
    "dict-lingering": lambda lives=None: DictGame(lives, lingering=True),
    "dict-turns": lambda lives=None: DictGame(lives, turns=True),
}


class Returning(ParallelGame):
    """bob terminates at step 2, is away for a step, and then lives anew until step 6."""

    def __init__(self):
        super().__init__({"ann": Life(0, 6), "bob": Life(0, 2)})

    def begin(self, seed):
        self.lives["bob"] = Life(0, 2)
        super().begin(seed)

    def play(self, actions):
        if self.t == 2:
            self.lives["bob"] = Life(3, 6)
        return super().play(actions)


class Riddles(ParallelGame):
    """One step. Each agent sees a cue of its own, and is paid 1 for answering with it."""

    def __init__(self, agents="ab"):
        super().__init__(dict.fromkeys(agents, Life(0, 1)))

    def cue(self, agent):
        return self.seeds[-1] // 3 ** self.possible_agents.index(agent) % 3

    def view(self, agent):
        return np.eye(3, dtype=np.float32)[self.cue(agent)]

    def pay(self, agent):
        return float(self.open[agent].action == self.cue(agent))
