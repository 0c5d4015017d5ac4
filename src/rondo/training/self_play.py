"""Self-play against a bounded pool of a policy's own past, as a callback."""

import copy
import dataclasses
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

from rondo.callbacks import Callback
from rondo.config.fields import checked, number, whole
from rondo.errors import ConfigError
from rondo.sampling.episodes import Episode
from rondo.training.policy_changes import with_frozen_policies

if TYPE_CHECKING:
    from rondo.training.algorithm import Algorithm


@dataclasses.dataclass
class OpponentDraw:
    """A mapping function: in each episode, `policy` takes a random side, and one opponent, drawn
    uniformly, takes the other. With probability `mirror` that is `policy` itself."""

    policy: str
    opponents: list[str]
    first_side: list[Hashable]
    mirror: float

    def __call__(self, agent_id: Hashable, episode: Episode) -> str:
        """The id of the policy that plays this agent in this episode."""
        seat, kind, pick = episode.generator().random(3)
        if (agent_id in self.first_side) == (seat < 0.5) or kind < self.mirror:
            return self.policy
        return self.opponents[int(pick * len(self.opponents))]

    def get_config(self) -> dict[str, Any]:
        """The arguments that make this mapping again."""
        return dataclasses.asdict(self)


class SelfPlay(Callback):
    """A callback that trains a policy against snapshots of itself.

    Use an instance: `config.callbacks(SelfPlay(pool_size=8, interval=10))`.

    policy: the policy that learns; by default the run's only trained one.
    pool_size: the frozen snapshots, named `<policy>_v0` and so on. The oldest is overwritten.
    interval: iterations between snapshots. The first is the untrained policy.
    opponents: other policies of the run, such as a scripted one, to draw as well. The config then
        needs a mapping to be built with, such as {"*": policy}; this callback replaces it.
    mirror: the share of episodes in which the policy plays itself, and both sides learn.
    explore: whether snapshots sample their actions, which varies the games.
    sides: two lists of agents. By default, the two agents, or the two prefixes of their ids.
    window: the games that the rates cover.

    The side with the greater return wins. Results get `env_runners/self_play`, with `win_rate`,
    `draw_rate`, `loss_rate`, `win_rate_against` and `pool_size`.
    """

    def __init__(
        self,
        policy: str | None = None,
        *,
        pool_size: int = 8,
        interval: int = 10,
        opponents: Sequence[str] = (),
        mirror: float = 0.0,
        explore: bool = True,
        sides: Sequence[Sequence[Hashable]] | None = None,
        window: int = 200,
    ) -> None:
        self.policy, self.opponents, self.explore = policy, list(opponents), explore
        self.pool_size = checked("pool_size", pool_size, whole, least=1)
        self.interval = checked("interval", interval, whole, least=1)
        self.window = checked("window", window, whole, least=1)
        self.mirror = checked("mirror", mirror, number, least=0)
        if self.mirror > 1:
            raise ConfigError(f"mirror is a share of the episodes, from 0 to 1, not {mirror}.")
        self.sides = None if sides is None else [list(side) for side in sides]
        self._snapshots = 1

    def get_config(self) -> dict[str, Any]:
        """The arguments that make this callback again."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def for_run(self) -> "SelfPlay":
        """A copy, since each run counts its own snapshots."""
        return copy.copy(self)

    def on_algorithm_init(self, *, algorithm: "Algorithm", **kwargs: Any) -> None:
        """Add the pool, take the first snapshot, and replace the mapping."""
        self._algorithm, self._snapshots = algorithm, 1
        self._first_side = self._choose_sides(algorithm.agents)[0]
        self._learner = self._choose_learner(algorithm)
        specs = algorithm.policy_specs
        for opponent in self.opponents:
            algorithm.get_policy(opponent)
        settings = algorithm.config.settings
        is_reopened = self._name(0) in specs  # Then its mapping may be one that the user set later.
        mapping = settings.policy_mapping, settings.policy_mapping_fn
        self._built_mapping = mapping if is_reopened else (None, None)
        frozen = dataclasses.replace(specs[self._learner], explore=self.explore)
        pool = [self._name(place) for place in range(self.pool_size)]
        if missing := {name: frozen for name in pool if name not in specs}:
            engine = algorithm._engine  # One change for them all, as each change rebuilds much.
            engine.apply(with_frozen_policies(engine.config, engine.policy_manager, missing))
        algorithm.set_weights({pool[0]: algorithm.get_weights([self._learner])[self._learner]})
        self._remap()

    def _choose_learner(self, algorithm: "Algorithm") -> str:
        """A reopened run may have gained or frozen policies, so a pool's owner comes first."""
        specs, trained = algorithm.policy_specs, algorithm.trained_policies
        places = range(self.pool_size)
        owners = [name for name in specs if all(f"{name}_v{place}" in specs for place in places)]
        draw = algorithm.config.settings.policy_mapping_fn
        if isinstance(draw, OpponentDraw) and f"{draw.policy}_v0" in specs:
            owners = [draw.policy]
        if self.policy is not None:
            candidates = [self.policy] if self.policy in (*trained, *owners) else []
        else:
            candidates = owners or (trained if len(trained) == 1 else [])
        if not candidates:
            raise ConfigError(
                f"SelfPlay(policy=) must name one of the trained policies, {trained}."
            )
        return candidates[0]

    def _choose_sides(self, agents: list[Hashable]) -> list[list[Hashable]]:
        by_prefix: dict[str, list[Hashable]] = {}
        for agent in agents:
            key = str(agent) if len(agents) == 2 else str(agent).rstrip("0123456789")
            by_prefix.setdefault(key, []).append(agent)
        sides = self.sides or list(by_prefix.values())
        listed = [agent for side in sides for agent in side]
        if len(sides) != 2 or not all(sides) or sorted(listed, key=str) != sorted(agents, key=str):
            raise ConfigError(
                f"SelfPlay needs sides=[[...], [...]] that share out the agents {agents}."
            )
        return sides

    def _name(self, place: int) -> str:
        return f"{self._learner}_v{place}"

    def _remap(self) -> None:
        pool = [self._name(place) for place in range(min(self._snapshots, self.pool_size))]
        opponents = [*pool, *self.opponents]
        self._draw = OpponentDraw(self._learner, opponents, self._first_side, self.mirror)
        self._algorithm.set_policy_mapping(policy_mapping_fn=self._draw)

    def on_train_result(
        self, *, algorithm: "Algorithm", result: dict[str, Any], **kwargs: Any
    ) -> None:
        """Take a snapshot, if one is due."""
        if result["training_iteration"] % self.interval == 0:
            weights = algorithm.get_weights([self._learner])[self._learner]
            algorithm.set_weights({self._name(self._snapshots % self.pool_size): weights})
            self._snapshots += 1
            if self._snapshots <= self.pool_size:
                self._remap()
        metrics = result["env_runners"].setdefault("self_play", {})
        metrics["pool_size"] = min(self._snapshots, self.pool_size)

    def on_episode_end(self, *, episode: Episode, metrics_logger: Any, **kwargs: Any) -> None:
        """Log who won."""
        totals: dict[str, float] = {}
        for agent, total in episode.agent_returns.items():
            totals[episode.module_for(agent)] = totals.get(episode.module_for(agent), 0) + total
        if len(totals) != 2 or self._learner not in totals:
            return
        ours = totals.pop(self._learner)
        ((opponent, theirs),) = totals.items()
        for key, happened in {
            ("win_rate",): ours > theirs,
            ("draw_rate",): ours == theirs,
            ("loss_rate",): ours < theirs,
            ("win_rate_against", opponent): ours > theirs,
        }.items():
            metrics_logger.log_value(("self_play", *key), happened, window=self.window)

    def get_state(self) -> dict[str, Any]:
        """The number of snapshots taken, and whether the user has replaced the mapping since."""
        state: dict[str, Any] = {"snapshots": self._snapshots}
        if not self._draws_opponents():
            state["mapping_replaced"] = True
        return state

    def set_state(self, state: dict[str, Any]) -> None:
        """Take back what `get_state` gave."""
        self._snapshots = state["snapshots"]
        rules, function = self._built_mapping
        if not state.get("mapping_replaced"):
            self._remap()
        elif self._draws_opponents():  # Otherwise the user has set a mapping on this run too.
            if rules or function:
                self._algorithm.set_policy_mapping(rules, policy_mapping_fn=function)
            else:
                self._remap()

    def _draws_opponents(self) -> bool:
        return bool(self._algorithm.config.settings.policy_mapping_fn == self._draw)

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("_algorithm", "_built_mapping")}
