"""From a replay of joint rows to the batches that a critic of joint actions reads."""

import copy
from collections.abc import Mapping

import numpy as np

from rondo.connectors.flatten import FlattenObservations
from rondo.envs.spaces import Space, allocate
from rondo.envs.team import Team
from rondo.errors import ConfigError
from rondo.experience.linking import OPEN
from rondo.experience.replay import Replay
from rondo.experience.samplers import Transitions
from rondo.maths.trees import Array, Columns, Tree, map_tree
from rondo.networks.actions import ActionLayout
from rondo.policy.neural import NeuralPolicy
from rondo.sampling.mapping import PolicyMapping
from rondo.sampling.team_rows import NOT_OURS, turn_based_refusal


def _stored_obs(columns: Columns, space_group: int, rows: Array, member: Array) -> Tree:
    return map_tree(lambda leaf: leaf[rows, member], columns["obs"][space_group])


class JointBatches:
    """The transform of a replay with a row for each env step and a place for each team member.

    The learner's own agents are seen through their policies' pipelines, and the others through
    the default one. `sources` has the resulting spaces: each policy's, then each space group's,
    which is None if the critic reads none of that group but the learner's own."""

    def __init__(
        self,
        policies: Mapping[str, NeuralPolicy],
        mapping: PolicyMapping,
        team: Team,
        extra_agents: frozenset[int],
        flattening: FlattenObservations,
    ) -> None:
        env_spec = mapping.env_spec
        if env_spec.turn_based:
            raise turn_based_refusal(next(iter(policies)), f"{env_spec.env_name} is an AEC env")
        self._policies = list(policies.values())
        self._team, self._spaces = team, team.spaces(env_spec)
        self._group_of = [
            team.groups.index(env_spec.group_of[mapping.examples[p]]) for p in policies
        ]
        self._layouts = [ActionLayout(actions) for _, actions in self._spaces]
        self._others = [
            copy.copy(flattening) if extra_agents & set(team.members[space_group]) else None
            for space_group in team.space_groups
        ]
        self.sources: list[Space | None] = [
            *(policy.env_to_module.output_space for policy in self._policies),
            *(
                None if flatten is None else flatten.output_space(observations)
                for flatten, (observations, _) in zip(self._others, self._spaces, strict=True)
            ),
        ]
        for policy, space_group in zip(self._policies, self._group_of, strict=True):
            pipeline = policy.env_to_module
            if any(c.lookback is None and pipeline.memory_of(p) for p, c in enumerate(pipeline)):
                raise ConfigError(
                    "A team's replay reruns connectors, so each with memory must set `lookback`."
                )
            if policy.layout.width != self._layouts[space_group].width:
                raise ConfigError(
                    "A team's replay keeps the env's actions: its policies must act in their space."
                )
        self.history = max(sum(c.lookback or 0 for c in p.env_to_module) for p in self._policies)
        widths = [layout.width for layout in self._layouts]
        self.action_widths: list[int] = np.repeat(widths, team.space_group_sizes).tolist()

    def example(self) -> Columns:
        """One row of every column that the replay must keep."""
        sizes, members = self._team.space_group_sizes, len(self._team.members)
        obs = [allocate(space, size) for (space, _), size in zip(self._spaces, sizes, strict=True)]
        space_groups = list(zip(sizes, self._layouts, strict=True))
        return {
            "obs": map_tree(lambda leaf: leaf[None], tuple(obs)),
            "actions": tuple(
                np.zeros((1, n, layout.width), np.float32) for n, layout in space_groups
            ),
            "action_masks": tuple(
                np.zeros((1, n, layout.num_logits), bool) for n, layout in space_groups
            ),
            **{name: np.zeros((1, members), bool) for name in ("present", "acting", "agent_first")},
            "driver": np.zeros((1, members), np.int16),
            "rewards": np.zeros((1, members), np.float32),
            "last_rewards": np.zeros((1, members), np.float32),
            "barrier": np.zeros(1, bool),
        }

    def __call__(self, replay: Replay, sampled: Transitions) -> Columns:
        """The team `now` and `next`, with each member's `rewards`."""
        columns, rows, after = replay.columns, sampled.rows, sampled.next_rows
        # No one acted on a last observation: there, others are taken to repeat their actions.
        acted = np.where(replay.next[after] == OPEN, rows, after)
        return {
            "now": self._team_at(replay, rows, rows, columns["acting"][rows]),
            "next": self._team_at(replay, after, acted, columns["present"][after]),
            "rewards": sampled.rewards,
            "discounts": sampled.discounts,
            "weights": sampled.weights,
        }

    def _team_at(self, replay: Replay, rows: Array, action_rows: Array, present: Array) -> Columns:
        columns, space_groups = replay.columns, self._team.space_groups
        policy_index, members = columns["driver"][rows], len(self._team.members)
        actions = np.zeros((len(rows), members, max(self.action_widths)), np.float32)
        for span, played in zip(space_groups, columns["actions"], strict=True):
            actions[:, span, : played.shape[2]] = played[action_rows]
        # The noise on the learner's own actions can leave the range that was played.
        is_own = (policy_index != NOT_OURS)[:, :, None]
        actions = np.where(is_own, actions.clip(-1, 1), actions) * present[:, :, None]

        def find(space_group: int, driven_by: int) -> tuple[Array, Array, Array]:
            row, member = np.nonzero(
                (present & (policy_index == driven_by))[:, space_groups[space_group]]
            )
            return row * members + space_groups[space_group].start + member, rows[row], member

        seen, masks = list[Tree](), []
        for place, (policy, space_group) in enumerate(
            zip(self._policies, self._group_of, strict=True)
        ):
            places, at, member = find(space_group, place)
            obs = self._reconstruct(replay, policy, space_group, at, member) if len(at) else None
            seen.append((places, obs) if len(at) else None)
            masks.append(columns["action_masks"][space_group][at, member])
        for space_group, pipeline in enumerate(self._others):
            places, at, member = find(space_group, NOT_OURS)
            if pipeline is None or not len(at):
                seen.append(None)
            else:
                seen.append((places, pipeline(_stored_obs(columns, space_group, at, member), None)))
        moment = {"present": present.astype(np.float32), "actions": actions}
        return {"seen": tuple(seen), "masks": tuple(masks), **moment}

    def _reconstruct(
        self, replay: Replay, policy: NeuralPolicy, space_group: int, at: Array, member: Array
    ) -> Tree:
        """Some members' stored observations, after the policy's connectors as they are now."""
        columns, place = replay.columns, self._team.space_groups[space_group].start + member
        if policy.env_to_module.is_plain:
            return policy.env_to_module(_stored_obs(columns, space_group, at, member))
        steps = []
        for _ in range(self.history + 1):
            first = columns["agent_first"][at, place]
            before = np.where(
                first | (replay.previous[at] < 0), at, replay.previous[at] % replay.capacity
            )
            context = {
                "agents": np.array(self._team.members)[place],
                "rewards": columns["last_rewards"][at, place] * ~first,
                "previous_actions": columns["actions"][space_group][before, member]
                * ~first[:, None],
            }
            steps.append((_stored_obs(columns, space_group, at, member), context, first))
            at = before
        return policy.rerun(steps[::-1], 0)
