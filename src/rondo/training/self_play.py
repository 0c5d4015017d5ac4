"""Self-play and leagues, as a callback: policies learn against bounded pools of their past."""

import copy
import dataclasses
import math
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

from rondo.callbacks import Callback
from rondo.config.fields import checked, number, whole
from rondo.envs.sides import two_sides
from rondo.errors import ConfigError, logger, suggest
from rondo.maths.seeds import generator
from rondo.sampling.episodes import Episode
from rondo.sampling.opponents import Lineup, OpponentDraw
from rondo.training.league import Standings, draw_opponents
from rondo.training.policy_changes import with_frozen_policies

if TYPE_CHECKING:
    from rondo.training.algorithm import Algorithm

_MATCHMAKING = "uniform", "pfsp"


class SelfPlay(Callback):
    """A callback that trains a policy against snapshots of itself, or several in one league.

    Use an instance: `config.callbacks(SelfPlay(pool_size=8, interval=10))`. It replaces the
    config's mapping. The side with the greater return wins.

    Results get `env_runners/self_play`. Its `elo`, `win_rate`, `draw_rate`, `loss_rate` and
    `win_rate_against` are the first learner's. `ratings` has those of all the policies in play.

    Args:
        policy: the policy that learns; by default the run's only trained one. With a list, each
            has a pool, and meets the others and their snapshots too.
        pool_size: each learner's frozen snapshots, named `<policy>_v0` and so on. The oldest is
            overwritten.
        interval: iterations between snapshots. The first is the untrained policy.
        opponents: other policies of the run, such as a scripted one, to draw as well.
        matchmaking: "uniform", or "pfsp" to favour the opponents that a learner fails to beat.
        in_play: the most opponents that a learner meets in one iteration, or None for all. Only
            those cost time, and memory in the runners.
        mirror: the share of episodes in which a learner plays itself, and both sides learn.
        explore: whether snapshots sample their actions, which varies the games.
        sides: two lists of agents or patterns. By default, the two agents, or their two prefixes.
        window: the games that the rates cover.
    """

    replaces_mapping = True

    def __init__(
        self,
        policy: str | Sequence[str] | None = None,
        *,
        pool_size: int = 8,
        interval: int = 10,
        opponents: Sequence[str] = (),
        matchmaking: str = "uniform",
        in_play: int | None = 8,
        mirror: float = 0.0,
        explore: bool = True,
        sides: Sequence[Sequence[Hashable]] | None = None,
        window: int = 200,
    ) -> None:
        self.policy = policy if isinstance(policy, str | None) else list(dict.fromkeys(policy))
        self.opponents = [opponents] if isinstance(opponents, str) else list(opponents)
        self.pool_size = checked("pool_size", pool_size, whole, least=1)
        self.interval = checked("interval", interval, whole, least=1)
        self.window = checked("window", window, whole, least=1)
        self.in_play = None if in_play is None else checked("in_play", in_play, whole, least=1)
        self.mirror = checked("mirror", mirror, number, least=0)
        if self.mirror > 1:
            raise ConfigError(f"mirror is a share of the episodes, from 0 to 1, not {mirror}.")
        if matchmaking not in _MATCHMAKING:
            advice = suggest(matchmaking, _MATCHMAKING)
            raise ConfigError(f"Unknown matchmaking {matchmaking!r}. {advice}")
        self.matchmaking, self.explore = matchmaking, explore
        self.sides = None if sides is None else [list(side) for side in sides]

    def get_config(self) -> dict[str, Any]:
        """The arguments that make this callback again."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def for_run(self) -> "SelfPlay":
        """A copy, since each run counts its own snapshots."""
        return copy.copy(self)

    def on_algorithm_init(self, *, algorithm: "Algorithm", **kwargs: Any) -> None:
        """Add the pools, take the first snapshots, and replace the mapping."""
        self._algorithm, self._snapshots, self._rounds = algorithm, 1, 0
        engine = algorithm._engine
        specs, settings = algorithm.policy_specs, algorithm.config.settings
        sides = two_sides(engine.runners.env_spec, self.sides, "SelfPlay")
        self._learners = learners = self._choose_learners(algorithm)
        self._check(algorithm)
        self._standings = Standings(learners, self.window)
        # A reopened run's mapping may be one that the user set later.
        mapping = settings.policy_mapping, settings.policy_mapping_fn
        self._built_mapping = mapping if f"{learners[0]}_v0" in specs else (None, None)
        pools = {
            f"{learner}_v{place}": dataclasses.replace(specs[learner], explore=self.explore)
            for learner in learners
            for place in range(self.pool_size)
        }
        self._draw = OpponentDraw(learners[0], [], sides[0], self.mirror, learners[1:])
        missing = {name: spec for name, spec in pools.items() if name not in specs}
        lineup = self._lineup()
        config = with_frozen_policies(engine.config, engine.policy_manager, missing, self._draw)
        engine.apply(config, lineup)
        self._take_snapshots(0)

    def _choose_learners(self, algorithm: "Algorithm") -> list[str]:
        """The policies that learn in the league. By default one that already has a pool is chosen,
        since a reopened run may have gained or frozen policies."""
        specs, trained = algorithm.policy_specs, algorithm.trained_policies
        places = range(self.pool_size)
        owners = [name for name in specs if all(f"{name}_v{place}" in specs for place in places)]
        draw = algorithm.config.settings.policy_mapping_fn
        if isinstance(draw, OpponentDraw) and f"{draw.policy}_v0" in specs:
            owners = [draw.policy, *draw.rivals]
        if self.policy is None:
            learners = owners[:1] or (trained if len(trained) == 1 else [])
        else:
            learners = [self.policy] if isinstance(self.policy, str) else self.policy
        if not learners or not {*trained, *owners}.issuperset(learners):
            raise ConfigError(
                f"SelfPlay(policy=) must name one of the trained policies, {trained}, or list some."
            )
        return learners

    def _check(self, algorithm: "Algorithm") -> None:
        manager, env_spec = algorithm._engine.policy_manager, algorithm._engine.runners.env_spec
        for opponent in self.opponents:
            manager.require(opponent, "SelfPlay(opponents=)")
        if len(env_spec.groups) > 1:
            one, other = (group[0] for group in env_spec.groups[:2])
            raise ConfigError(
                f"In self-play a policy takes every seat, but in {env_spec.env_name} the spaces of "
                f"{one!r} and {other!r} differ. Set .multi_agent(pad_spaces=True)."
            )
        for policy_id in self._learners:
            learner = manager.learner_of(policy_id)
            if learner is None or not learner.sums_rewards:
                continue
            if self.mirror or len(learner.policies.keys() & {*self._learners, *self.opponents}) > 1:
                raise ConfigError(
                    f"Policy {policy_id!r} learns from the sum of its team's rewards, so that team "
                    "cannot play both sides. Set mirror=0, and give each learner of the league a "
                    "team of its own with PolicySpec(config={'team': name})."
                )
        if idle := set(manager.trained) - {*self._learners, *self.opponents}:
            logger.warning(
                "SelfPlay gives the trained policies %s no games. List them in its `policy` or "
                "`opponents`, or leave them out of policies_to_train.",
                sorted(idle),
            )
        if sum(isinstance(c, SelfPlay) for c in algorithm._engine.hooks.callbacks) > 1:
            logger.warning(
                "Each SelfPlay replaces the mapping of the one before. For a league of several "
                "learners, give one SelfPlay a list of policies."
            )

    def _take_snapshots(self, place: int) -> None:
        for learner, weights in self._algorithm.get_weights(self._learners).items():
            self._algorithm.set_weights({f"{learner}_v{place}": weights})
            self._standings.enter_snapshot(f"{learner}_v{place}", learner)

    def _lineup(self) -> Lineup:
        """The next iteration's opponents. They follow from the seed and the state, so a resumed run
        has the same."""
        taken = range(min(self._snapshots, self.pool_size))
        others = [f"{learner}_v{place}" for learner in self._learners for place in taken]
        # In place, since a change of the config would cost as much as the pool is large.
        self._draw.opponents = [*others, *self.opponents]
        weights, fixed, number = {}, {}, 0
        spaced = others[:: math.ceil(len(others) / (self.in_play or len(others)))]
        for learner in self._learners:
            rivals = [rival for rival in self._learners if rival != learner]
            names = list(dict.fromkeys([*others, *self.opponents, *rivals]))
            weights[learner] = dict.fromkeys(names, 1.0)
            fixed[learner] = dict.fromkeys([*spaced, *self.opponents, *rivals], 1.0)
            if self.matchmaking == "pfsp":
                weights[learner] = self._standings.priorities(learner, names)
            if self.in_play is not None and len(names) > self.in_play:
                number = self._rounds + 1
                draws = generator(self._algorithm.config.seed, "lineup", learner, number)
                weights[learner] = draw_opponents(weights[learner], self.in_play, draws)
        return Lineup(weights, number, Lineup(fixed))

    def _remap(self) -> None:
        """Reinstate the self-play mapping, if the user has replaced it."""
        engine = self._algorithm._engine
        if not self._draws_opponents():
            config = with_frozen_policies(engine.config, engine.policy_manager, {}, self._draw)
            engine.apply(config, self._lineup())

    def on_train_result(
        self, *, algorithm: "Algorithm", result: dict[str, Any], **kwargs: Any
    ) -> None:
        """Rate the iteration's games, take snapshots if they are due, and draw the next lineup."""
        lineup, standings = algorithm._engine.policy_manager.mapping.lineup, self._standings
        for episodes in algorithm._engine.loop.finished:
            for episode in episodes:
                standings.add(episode.by_policy)
        self._rounds += 1
        if is_due := result["training_iteration"] % self.interval == 0:
            self._take_snapshots(self._snapshots % self.pool_size)
            self._snapshots += 1
        if is_due and self._snapshots <= self.pool_size:
            self._remap()
        algorithm._engine.set_lineup(self._lineup())
        met = [name for names in (lineup.weights.values() if lineup else ()) for name in names]
        result["env_runners"].setdefault("self_play", {}).update(
            pool_size=min(self._snapshots, self.pool_size),
            elo=standings.rating(self._learners[0]),
            ratings={name: standings.rating(name) for name in (*self._learners, *met)},
        )

    def on_episode_end(self, *, episode: Episode, metrics_logger: Any, **kwargs: Any) -> None:
        """Log who won."""
        totals: dict[str, float] = {}
        for agent, total in episode.agent_returns.items():
            totals[episode.module_for(agent)] = totals.get(episode.module_for(agent), 0) + total
        if len(totals) != 2 or self._learners[0] not in totals:
            return
        ours = totals.pop(self._learners[0])
        ((opponent, theirs),) = totals.items()
        for key, happened in {
            ("win_rate",): ours > theirs,
            ("draw_rate",): ours == theirs,
            ("loss_rate",): ours < theirs,
            ("win_rate_against", opponent): ours > theirs,
        }.items():
            metrics_logger.log_value(("self_play", *key), happened, window=self.window)

    def get_state(self) -> dict[str, Any]:
        """The counts and standings, and whether the user has replaced the mapping."""
        state = {"snapshots": self._snapshots, "rounds": self._rounds, "pool_size": self.pool_size}
        state |= self._standings.get_state()
        return state if self._draws_opponents() else state | {"mapping_replaced": True}

    def set_state(self, state: dict[str, Any]) -> None:
        """Restore the state that `get_state` returned."""
        self._snapshots, self._rounds = state["snapshots"], state.get("rounds", 0)
        if state.get("pool_size", self.pool_size) < self.pool_size:  # Its new places are empty.
            self._snapshots = min(self._snapshots, state["pool_size"])
        self._standings.set_state(state)
        self._algorithm._engine.set_lineup(self._lineup())
        rules, function = self._built_mapping
        if not state.get("mapping_replaced"):
            self._remap()
        elif self._draws_opponents() and (rules or function):  # Or the user has set one here too.
            self._algorithm.set_policy_mapping(rules, policy_mapping_fn=function)

    def _draws_opponents(self) -> bool:
        return self._algorithm.config.settings.policy_mapping_fn is self._draw

    def __getstate__(self) -> dict[str, Any]:
        here = "_algorithm", "_built_mapping", "_standings"
        return {name: value for name, value in vars(self).items() if name not in here}
