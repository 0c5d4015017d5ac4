"""Gymnasium envs whose Tuple spaces have a part for each agent, as in lbforaging and rware."""

import copy
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from rondo.envs.agent_options import AgentOptions
from rondo.envs.batch import StepResult
from rondo.envs.multi_agent import DictBatch
from rondo.envs.spaces import num_options, without_tensors
from rondo.envs.spec import AgentId, EnvSpec


class TupleBatch(DictBatch):
    """Copies of an env whose observations, actions and rewards are sequences by agent.

    The agents are `agent_0`, `agent_1`, and so on. The flags and the info are shared by all, or
    are sequences too.
    """

    def __init__(self, envs: list[Any], name: str, options: AgentOptions) -> None:
        parts = list(zip(envs[0].observation_space, envs[0].action_space, strict=True))
        env_spec = EnvSpec(name, {f"agent_{index}": pair for index, pair in enumerate(parts)})
        super().__init__(envs, env_spec, options, lists_the_living=False)
        self._allows_none = False
        # Gymnasium's checker expects one number. The rewards are checked here instead.
        warnings.filterwarnings("ignore", r".*The reward returned by `step\(\)` must be a float")
        blank = copy.deepcopy(envs[0].action_space)
        blank.seed(0)
        self._blank_actions = blank.sample()  # For agents that have ended before the others.

    def _start(self, env: int, seed: int) -> None:
        obs, info = self._unpack_reset(env, self.envs[env].reset(seed=seed))
        self._observe(env, self._by_agent(env, obs, "observation"), self._infos(env, info), set())

    def _advance(self, env: int, actions: dict[AgentId, Any], step_result: StepResult) -> bool:
        agents = self.env_spec.agents
        result = self.envs[env].step(tuple(map(actions.get, agents, self._blank_actions)))
        if not isinstance(result, tuple | list) or len(result) != 5:
            raise self._bad_step_result(env, result)
        obs, rewards, *flags, info = result
        by_agent = (
            self._by_agent(env, obs, "observation"),
            self._by_agent(env, rewards, "reward"),
            *(
                self._by_agent(env, flag, "flag")
                if (_length(flag) or 0) > 1
                else dict.fromkeys(agents, flag)
                for flag in flags
            ),
            self._infos(env, info),
        )
        return self._apply_result(env, by_agent, step_result)

    def _by_agent(self, env: int, values: Any, what: str) -> dict[AgentId, Any]:
        if _length(values) != self.num_agents:
            raise self.failed(
                env, f"it must give one {what} for each of its {self.num_agents} agents"
            )
        return dict(zip(self.env_spec.agents, values, strict=True))

    def _infos(self, env: int, info: Any) -> dict[AgentId, Any]:
        if isinstance(info, tuple | list):
            return self._by_agent(env, info, "info")
        if isinstance(info, Mapping) and "action_mask" in info:
            masks = self._masks_by_agent(env, info["action_mask"])
            return {agent: {**info, "action_mask": mask} for agent, mask in masks.items()}
        return dict.fromkeys(self.env_spec.agents, info)

    def _masks_by_agent(self, env: int, masks: Any) -> Mapping[AgentId, Any]:
        if isinstance(masks, Mapping):
            return masks
        masks = without_tensors(masks)
        if _length(masks) and _length(masks[0]) is None:  # All agents' masks, end to end.
            widths = list(map(num_options, self.envs[env].action_space))
            masks = np.split(np.asarray(masks), np.cumsum(widths)[:-1])
        return self._by_agent(env, masks, "action mask")


class _Trial(TupleBatch):
    def first_reward(self) -> Any:
        self.reset(0, 0)
        actions = list(self._blank_actions)
        for seen in self.pending_observations():
            for row, slot in enumerate(seen.slots.tolist()):
                space = self.envs[0].action_space[slot]
                if seen.masks is not None and isinstance(space, spaces.Discrete):
                    actions[slot] = int(space.start + seen.masks[row].argmax())
        return self.envs[0].step(tuple(actions))[1]


def has_tuple_spaces(env: Any) -> bool:
    """Whether both its spaces are Tuples, with the same number of parts and more than one."""
    both = [getattr(env, name, None) for name in ("observation_space", "action_space")]
    if hasattr(env, "single_action_space") or not all(isinstance(s, spaces.Tuple) for s in both):
        return False
    return len(env.observation_space) == len(env.action_space) > 1


def pays_each_agent(spare: Any, name: str) -> bool:
    """Whether a step of this env, which has Tuple spaces, gives a reward for each part."""
    try:
        reward = _Trial([spare], name, AgentOptions()).first_reward()
        return _length(reward) == len(spare.action_space)
    except Exception:  # The same fault is reported when the env plays as one agent.
        return False


def _length(value: Any) -> int | None:
    is_sequence = isinstance(value, tuple | list) or getattr(value, "ndim", 0) > 0
    return len(value) if is_sequence else None
