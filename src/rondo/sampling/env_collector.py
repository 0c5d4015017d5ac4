"""The collector for Python envs: the loop that samples fragments for training."""

from collections.abc import Collection, Mapping, Sequence

from rondo.callbacks import Hooks
from rondo.envs.roster import Roster
from rondo.maths.seeds import derive_seed, episode_seed
from rondo.maths.trees import State
from rondo.reporting.metrics import EpisodeSummary, add_to
from rondo.sampling.collector import Stepping, blank_state
from rondo.sampling.episode_state import restore_episodes, save_episodes
from rondo.sampling.lane import HeldRole, Role
from rondo.sampling.mapping import PolicyMapping
from rondo.sampling.messages import Fragment, Update
from rondo.sampling.stepper import EnvStepper


class EnvCollector:
    """A `Collector` that steps a batch of envs in lockstep. Episodes run on across fragments."""

    def __init__(self, stepper: EnvStepper) -> None:
        spec, self._index = stepper.supply.spec, stepper.supply.index
        self._stepper = stepper
        self._seed_key = derive_seed(spec.seed, "episodes")
        self._next_episode = self._index  # Runners take turns at the run's episode numbers.
        self._num_runners = max(1, spec.num_processes)
        self._in_play = False  # Whether there are unfinished episodes to go on with.

    def describe(self) -> tuple[Roster, int]:
        """The agents with their spaces, and the number of envs."""
        return self._stepper.envs.roster, self._stepper.envs.num_envs

    def install(self, roles: Mapping[str, Role | HeldRole], mapping: PolicyMapping) -> None:
        """Act with copies of these policies, in place of the present ones."""
        lanes = self._stepper.lanes
        copies = {
            policy_id: role.copied()
            if isinstance(role, Role)
            else Role(lanes[policy_id].policy, role.explores, role.recording)
            for policy_id, role in roles.items()
        }
        self._in_play &= self._stepper.install(copies, mapping)

    def set_hooks(self, hooks: Hooks) -> None:
        """Call these episode hooks from now on."""
        self._stepper.set_hooks(hooks)

    def collect(
        self,
        updates: Sequence[Update],
        env_steps: int,
        deliver: Collection[str],
        lifetime_steps: int,
    ) -> Stepping:
        """Step at least `env_steps`, and hand over the tables of the policies in `deliver`."""
        stepper, envs = self._stepper, self._stepper.envs
        stepper.load(updates)
        in_play, self._in_play = self._in_play, False  # An error leaves the episodes in doubt.
        if not in_play:
            stepper.start([self._draw_seed() for _ in range(envs.num_envs)])
        for lane in stepper.lanes.values():
            lane.expect(env_steps)
        steps, summaries, began = 0, [], envs.steps
        while steps < env_steps:
            outcome = stepper.step()
            steps += outcome.env_steps
            for env in outcome.finished:
                summaries.append(stepper.finish(env, envs.steps - began))
                stepper.reset(env, self._draw_seed())
            stepper.observe(outcome.finished)
            yield
        return self._cut(steps, summaries, deliver, lifetime_steps + steps)

    def _draw_seed(self) -> int:
        self._next_episode += self._num_runners
        return episode_seed(self._seed_key, self._next_episode - self._num_runners)

    def _cut(
        self,
        steps: int,
        summaries: list[EpisodeSummary],
        deliver: Collection[str],
        lifetime_steps: int,
    ) -> Fragment:
        stepper, lanes = self._stepper, self._stepper.lanes
        stepper.log.trim()
        cuts = {policy_id: lanes[policy_id].cut() for policy_id in deliver}
        for policy_id, team in stepper.teams.items():
            if policy_id in deliver:
                cuts[policy_id] = team.cut(lanes[policy_id].policy.updates)
        self._in_play = True
        tables = {policy_id: table for policy_id, table in cuts.items() if table is not None}
        fragment = Fragment(steps, tables, summaries, stepper.logger.take(), self._index)
        fragment.next_episode = self._next_episode
        if joint := getattr(stepper.envs, "joint", None):
            fragment.timers = joint.take_timers()
        for policy_id, lane in lanes.items():
            deltas, timers = lane.policy.take_news()
            if deltas is not None and lane.recording is not None:
                fragment.deltas[policy_id] = deltas
            add_to(fragment.timers, timers)
            if lane.digester is not None and policy_id in tables:
                fragment.digests[policy_id] = lane.digester(tables.pop(policy_id), lifetime_steps)
                add_to(fragment.timers, lane.digester.take_timers())
            if lane.saw_mask:
                fragment.masked.append(policy_id)
        return fragment

    def abandon_episodes(self) -> None:
        """Drop the unfinished episodes and their rows."""
        self._in_play = False

    def start_over(self, first_episode: int) -> None:
        """Drop the unfinished episodes, and go on from this episode number with new randomness."""
        self._in_play, self._next_episode = False, first_episode + self._index
        for policy_id, lane in self._stepper.lanes.items():
            lane.generator = self._stepper.new_generator(policy_id, first_episode)

    def get_state(self, with_episodes: bool = True) -> State:
        """The next episode number, the generators and, if asked for, the unfinished episodes."""
        stepper = self._stepper
        generators = {p: lane.generator.bit_generator.state for p, lane in stepper.lanes.items()}
        state = blank_state(stepper.envs.num_envs, self._next_episode)
        state |= {"in_play": self._in_play, "generators": generators}
        return state | save_episodes(stepper) if with_episodes and self._in_play else state

    def set_state(self, state: State) -> str | None:
        """Take back a state, and return why its unfinished episodes must restart, if they must."""
        self._in_play, self._next_episode = False, state["next_episode"]
        for policy_id, lane in self._stepper.lanes.items():
            if policy_id in state["generators"]:
                lane.generator.bit_generator.state = state["generators"][policy_id]
        if not state["in_play"]:
            return None
        obstacle = restore_episodes(self._stepper, state)
        self._in_play = obstacle is None
        return obstacle

    def close(self) -> None:
        """Close the envs."""
        self._stepper.supply.close()
