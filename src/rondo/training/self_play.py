"""Self-play against a bounded pool of a policy's own past, as a callback."""

import copy
import dataclasses
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

from rondo.callbacks import Callback
from rondo.config.fields import checked, number, whole
from rondo.errors import ConfigError
from rondo.sampling.episodes import Episode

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
        seat, kind, pick = episode.generator().random(3)
        if (agent_id in self.first_side) == (seat < 0.5) or kind < self.mirror:
            return self.policy
        return self.opponents[int(pick * len(self.opponents))]

    def get_config(self) -> dict[str, Any]:
        return dataclasses.asdict(self)


class SelfPlay(Callback):
    """Use an instance: `config.callbacks(SelfPlay(pool_size=8, interval=10))`.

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
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def for_run(self) -> "SelfPlay":
        return copy.copy(self)

    def on_algorithm_init(self, *, algorithm: "Algorithm", **kwargs: Any) -> None:
        self._algorithm, self._snapshots = algorithm, 1
        self._first_side = self._choose_sides(algorithm.agents)[0]
        trained = algorithm.trained_policies
        if self.policy not in trained and (self.policy is not None or len(trained) != 1):
            raise ConfigError(
                f"SelfPlay(policy=) must name one of the trained policies, {trained}."
            )
        self._learner = self.policy or trained[0]
        specs = algorithm.policy_specs
        for opponent in self.opponents:
            algorithm.get_policy(opponent)
        frozen = dataclasses.replace(specs[self._learner], explore=self.explore)
        for place in range(self.pool_size):
            if self._name(place) not in specs:
                algorithm.add_policy(self._name(place), frozen, train=False)
        algorithm.set_weights(
            {self._name(0): algorithm.get_weights([self._learner])[self._learner]}
        )
        self._remap()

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
        draw = OpponentDraw(self._learner, [*pool, *self.opponents], self._first_side, self.mirror)
        self._algorithm.set_policy_mapping(policy_mapping_fn=draw)

    def on_train_result(
        self, *, algorithm: "Algorithm", result: dict[str, Any], **kwargs: Any
    ) -> None:
        if result["training_iteration"] % self.interval == 0:
            weights = algorithm.get_weights([self._learner])[self._learner]
            algorithm.set_weights({self._name(self._snapshots % self.pool_size): weights})
            self._snapshots += 1
            if self._snapshots <= self.pool_size:
                self._remap()
        own = result["env_runners"].setdefault("self_play", {})
        own["pool_size"] = min(self._snapshots, self.pool_size)

    def on_episode_end(self, *, episode: Episode, metrics_logger: Any, **kwargs: Any) -> None:
        totals: dict[str, float] = {}
        for agent, total in episode.agent_returns.items():
            totals[episode.module_for(agent)] = totals.get(episode.module_for(agent), 0) + total
        if len(totals) != 2 or self._learner not in totals:
            return
        own = totals.pop(self._learner)
        ((opponent, theirs),) = totals.items()
        for key, happened in {
            ("win_rate",): own > theirs,
            ("draw_rate",): own == theirs,
            ("loss_rate",): own < theirs,
            ("win_rate_against", opponent): own > theirs,
        }.items():
            metrics_logger.log_value(("self_play", *key), happened, window=self.window)

    def get_state(self) -> dict[str, Any]:
        return {"snapshots": self._snapshots}

    def set_state(self, state: dict[str, Any]) -> None:
        self._snapshots = state["snapshots"]
        self._remap()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_algorithm"}
