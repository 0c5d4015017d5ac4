"""RLlib's observation preprocessors, and its forms of the built-in connectors."""

import copy
from typing import Any, NoReturn

from rondo import connectors
from rondo.connectors import Connector, Context, JointContext
from rondo.envs.spaces import Space, mask_rows, split, stack
from rondo.envs.spec import SOLE_AGENT
from rondo.errors import ConfigError, logger
from rondo.foreign_names import ForeignAttributeError


class _NoEpisodeError(ForeignAttributeError):
    pass


class EpisodeView:
    """The `episode` that a preprocessor gets. It has `agent_id`, which is None for one agent."""

    def __init__(self, agent_id: Any = None) -> None:
        self.agent_id = None if agent_id == SOLE_AGENT else agent_id

    def __getattr__(self, name: str) -> NoReturn:
        raise _NoEpisodeError(
            f"A preprocessor's episode has only agent_id, and no {name!r}. Subclass "
            "rondo.connectors.Connector, whose context has the last reward and action, and memory."
        )


class _Preprocessor(Connector):
    input_observation_space: Any = None
    input_action_space: Any = None
    observation_space: Any = None

    def __init__(self, input_observation_space: Any = None, input_action_space: Any = None) -> None:
        self.input_observation_space = input_observation_space
        self.input_action_space = input_action_space

    def __init_subclass__(cls) -> None:
        if cls.__module__ != __name__ and "__call__" in vars(cls):
            raise ConfigError(
                f"{cls.__name__} defines __call__. A preprocessor defines preprocess; to work on "
                "whole batches, subclass rondo.connectors.Connector."
            )

    def recompute_output_observation_space(
        self, input_observation_space: Space, input_action_space: Space | None
    ) -> Space:
        """The space of what `preprocess` returns. By default, the space of what it gets."""
        return input_observation_space

    def preprocess(self, observation: Any, episode: Any) -> Any:
        """The new observation."""
        raise NotImplementedError

    def output_space(self, space: Space) -> Space:
        """Ask `recompute_output_observation_space`, and refuse a `preprocess` that cannot run."""
        if type(self).preprocess is _Preprocessor.preprocess:
            raise ConfigError(f"{self.name} must define preprocess(observation, episode).")
        actions = getattr(self, "action_space", None)
        self.input_observation_space, self.input_action_space = space, actions
        output = self.observation_space = self.recompute_output_observation_space(space, actions)
        try:
            trial = copy.deepcopy(self)
            trial.preprocess(trial.input_observation_space.sample(), EpisodeView())
        except Exception as error:  # It need not cope with a made-up observation.
            if isinstance(error, _NoEpisodeError):
                raise ConfigError(f"{self.name}: {error}") from None
        return output


class SingleAgentObservationPreprocessor(_Preprocessor):
    """An `env_to_module` connector whose `preprocess(observation, episode)` gets one observation
    at a time. In a multi-agent env its spaces are those of one agent too."""

    places = ("env_to_module",)

    def __call__(self, batch: Any, context: Context) -> Any:
        observations = split(self.input_observation_space, batch)
        rows = [
            self.preprocess(observation, EpisodeView(self.agent_ids[agent]))
            for observation, agent in zip(observations, context.agents, strict=True)
        ]
        output = stack(self.observation_space, rows, "the result of preprocess")
        if isinstance(output, dict) and "action_mask" in output:
            context.action_mask = mask_rows(output["action_mask"], len(rows))
        return output


class MultiAgentObservationPreprocessor(_Preprocessor):
    """A `joint` connector whose `preprocess(observations, episode)` gets one env's observations by
    agent. An agent that it leaves out keeps its own. Its observation spaces are Dicts by agent,
    and its `input_action_space` is None."""

    places = ("joint",)

    def __call__(self, batch: Any, context: JointContext) -> Any:
        return {**batch, **self.preprocess(dict(batch), EpisodeView())}


def MeanStdFilter(*, multi_agent: bool = False, **arguments: Any) -> connectors.MeanStdFilter:
    """RLlib's form of the connector. Each policy has its own, so `multi_agent` changes nothing."""
    return connectors.MeanStdFilter(**arguments)


def FlattenObservations(
    *, multi_agent: bool = False, agent_ids: Any = None
) -> connectors.FlattenObservations:
    """RLlib's form of the connector. Each policy has its own, so `multi_agent` changes nothing."""
    if agent_ids is not None:
        logger.warning("FlattenObservations(agent_ids=) has no effect: all agents' are flattened.")
    return connectors.FlattenObservations()


def FrameStackingEnvToModule(
    *, num_frames: int = 1, multi_agent: bool = False
) -> connectors.FrameStacking:
    """RLlib's name for `FrameStacking`."""
    return connectors.FrameStacking(num_frames)


def FrameStackingLearner(*, num_frames: int = 1, multi_agent: bool = False) -> list[Connector]:
    """No connector: a learner already sees the frames that `FrameStackingEnvToModule` stacked."""
    return []


def PrevActionsPrevRewards(
    *, multi_agent: bool = False, n_prev_actions: int = 1, n_prev_rewards: int = 1
) -> connectors.PrevActionsPrevRewards:
    """RLlib's form of the connector, for at most one step back."""
    if not {n_prev_actions, n_prev_rewards} <= {0, 1}:
        raise ConfigError(
            "PrevActionsPrevRewards looks one step back. For more, follow it with "
            "FrameStackingEnvToModule(num_frames=...), which stacks the observations too."
        )
    return connectors.PrevActionsPrevRewards(bool(n_prev_actions), bool(n_prev_rewards))
