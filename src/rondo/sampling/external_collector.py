"""The collector for simulators that call in."""

import heapq
import time
import weakref
from collections.abc import Collection, Mapping, Sequence

from rondo.connectors.actions import ClipActions
from rondo.envs.external.batch import ByAgent, ExternalBatch, OutsideEpisode, Report
from rondo.envs.spec import EnvSpec
from rondo.maths.trees import State
from rondo.reporting.metrics import EpisodeSummary, RunningEpisodes
from rondo.sampling.collector import Stepping
from rondo.sampling.env_collector import EnvCollector
from rondo.sampling.env_manager import EnvManager
from rondo.sampling.episodes import Episode, EpisodeSeeds
from rondo.sampling.mapping import PolicyMapping
from rondo.sampling.messages import Fragment, Update
from rondo.sampling.policy_collector import CollectorSettings, CollectorSpec
from rondo.sampling.stepper import EnvStepper
from rondo.web.external_episodes import OpenEpisodes
from rondo.web.external_reports import Needs
from rondo.web.external_routes import external_app
from rondo.web.listener import Listener

_SLICE = 0.1  # The seconds after which the training loop gets control back, to notice a stop.
_FIRST_SILENCE, _LATER_SILENCE = 2.0, 60.0  # The seconds after which it says that it waits.


class _SimulatorEpisodes:
    """Simulators' episodes, each in an env of one stepper."""

    def __init__(self, stepper: EnvStepper, seeds: EpisodeSeeds) -> None:
        assert isinstance(stepper.envs, ExternalBatch)
        self.stepper, self.envs, self._seeds = stepper, stepper.envs, seeds
        self.places: dict[OutsideEpisode, int] = {}
        self.steps = 0
        self.ended: list[EpisodeSummary] = []

    def restart(self) -> None:
        """Drop all rows and memories. Open episodes begin again with their next observations."""
        for episode, env in self.places.items():
            episode.is_whole = False
            self.envs.vacate(env)
        self.places, self._free, self.steps = {}, list(range(self.envs.num_envs)), 0
        self._vacant = Episode(0, 0, self.stepper.mapping, None)
        self.stepper.clear()
        self.stepper.set_episodes([self._vacant] * self.envs.num_envs)

    def play(self, reports: list[Report]) -> dict[OutsideEpisode, ByAgent]:
        """Record what the reports say, and decide in one batch for all who wait."""
        stepper, envs, places = self.stepper, self.envs, self.places
        going_on = {places[r.episode]: r for r in reports if r.episode in places}
        new = [r for r in reports if r.episode not in places and r.ending is None]
        envs.begin_round(going_on)
        step_result = envs.step_reported(list(going_on))
        stepper.settle(step_result)
        self.steps += step_result.env_steps
        for env in step_result.finished:
            summary, episode = stepper.finish(env, self.steps), going_on[env].episode
            if episode.is_whole:
                self.ended.append(summary)
            stepper.episodes[env] = self._vacant
            envs.vacate(env)
            heapq.heappush(self._free, places.pop(episode))
        if new:
            places |= {report.episode: heapq.heappop(self._free) for report in new}
            envs.begin_round(going_on | {places[report.episode]: report for report in new})
            for report in new:
                stepper.reset(places[report.episode], self._seeds.draw())
        stepper.observe(step_result.finished)
        return envs.answers(stepper.act())


class ExternalCollector(EnvCollector):
    """A `Collector` whose steps are simulators' requests.

    While the steps that were asked for have not come, it returns empty fragments and keeps its
    rows, so that slow simulators cut no episode into short pieces.
    """

    def __init__(self, stepper: EnvStepper, env_runner: object) -> None:
        super().__init__(stepper)
        spec, self._env = stepper.env_manager.spec, stepper.envs.env_at(0)
        self._training = _SimulatorEpisodes(stepper, self._seeds)
        greedy_stepper = EnvStepper(EnvManager(spec, self._index), env_runner)
        self._greedy = _SimulatorEpisodes(greedy_stepper, self._seeds)
        self._episodes = OpenEpisodes(self._env)
        inherited = (*spec.ports_in_use[self._index :], 0)[0]
        self._env.port = self._env.port + self._index if self._env.port else inherited
        self._closer: weakref.finalize[..., ExternalCollector] | None = None
        self._began: float | None = None
        self._announced: float | None = -1.0  # The `heard_at` of the silence last spoken of.
        if self._env.port not in spec.ports_in_use:
            self._listen()

    def _listen(self) -> None:
        if self._closer is None:
            env = self._env
            listener = Listener(external_app(self._episodes), env.host, env.port, env.token)
            env.port, env.url = listener.port, listener.url
            self._closer = weakref.finalize(self, _close, self._episodes, listener)
            listener.start()

    def describe(self) -> tuple[EnvSpec, int]:
        """The agents with their spaces, and 1: to the training loop, all simulators are one env."""
        return self._stepper.envs.env_spec, 1

    def install(
        self,
        collector_specs: Mapping[str, CollectorSpec | CollectorSettings],
        mapping: PolicyMapping,
    ) -> None:
        """Act with copies of these policies, in place of the present ones."""
        super().install(collector_specs, mapping)
        collectors = self._stepper.collectors
        greedy = {
            policy_id: CollectorSpec(one.policy, one.policy.always_explores, None)
            for policy_id, one in collectors.items()
        }
        self._in_play &= self._greedy.stepper.install(greedy, mapping)
        recordings = [one.data_spec for one in collectors.values() if one.data_spec is not None]
        after = [c for one in collectors.values() for c in getattr(one.policy, "module_to_env", ())]
        obstacles = [
            *(f"it cannot undo {c.name}" for c in after if not isinstance(c, ClipActions)),
            *(["it has pad_spaces"] if self._training.envs.is_padded else []),
            *("it has act_on_gpu" for s in collector_specs.values() if getattr(s, "gpu", None)),
        ]
        self._episodes.needs = Needs(
            any(data_spec.shared for data_spec in recordings),
            tuple({key for data_spec in recordings for key in data_spec.info_keys}),
            obstacles[0] if obstacles else None,
        )

    def collect(
        self,
        updates: Sequence[Update],
        env_steps: int,
        deliver: Collection[str],
        lifetime_steps: int,
    ) -> Stepping:
        """Answer requests for a slice of time, and hand over tables once `env_steps` have come."""
        self._listen()
        stepper, training, now = self._stepper, self._training, time.monotonic()
        self._began = self._began or now
        policies = [collector.policy for collector in stepper.collectors.values()]
        before = [policy.updates for policy in policies]
        stepper.load(updates)
        in_play, self._in_play = self._in_play, False  # An error leaves the episodes in doubt.
        if not in_play:
            training.restart()
            self._greedy.restart()
        if training.steps and before != [policy.updates for policy in policies]:
            env_steps = training.steps  # Other runners filled a batch, and these rows are ageing.
        while training.steps < env_steps and (left := now + _SLICE - time.monotonic()) > 0:
            if reports := self._episodes.take(left):
                self._episodes.answer(reports, self._play(reports))
            yield
        if training.steps >= env_steps:
            steps, ended = training.steps, training.ended
            training.steps, training.ended = 0, []
            fragment = self._cut(steps, ended, deliver, lifetime_steps + steps)
        else:
            fragment = Fragment(0, {}, [], stepper.logger.take(), self._index, path="external")
            fragment.next_episode, fragment.notice = self._seeds.next_episode, self._notice()
            self._in_play = True
        fragment.running = RunningEpisodes(len(training.places), *training.envs.running_totals())
        return fragment

    def _play(self, reports: list[Report]) -> dict[OutsideEpisode, ByAgent]:
        answers, log = dict[OutsideEpisode, ByAgent](), self._stepper.logger.log_value
        for playing in self._training, self._greedy:
            if own := [r for r in reports if r.episode.trains == (playing is self._training)]:
                answers |= playing.play(own)
        while self._greedy.ended:
            total = sum(self._greedy.ended.pop().by_policy.values())
            log("non_training_episode_return_mean", total, window=100)
        if count := sum(report.ending == "abandoned" for report in reports):
            log("num_episodes_abandoned", count, reduce="sum")
        return answers

    def _notice(self) -> str | None:
        """What to tell the user, once for each long silence."""
        heard_at, url = self._episodes.heard_at, self._env.url
        silence = time.monotonic() - (heard_at or self._began or 0)
        patience = _LATER_SILENCE if heard_at else _FIRST_SILENCE
        if heard_at == self._announced or silence < patience:
            return None
        self._announced = heard_at
        if heard_at is not None:
            return f"No simulator has called {url} for {silence:.0f} s. The run waits for one."
        return (
            f"Waiting for a simulator to call {url}. In Python, use "
            f"rondo.client.PolicyClient({url!r}); {url}/docs has the protocol."
        )

    def get_state(self, with_episodes: bool = True) -> State:
        """The next episode number, the generators, and why open episodes will restart."""
        replay = {"obstacle": "simulators' episodes cannot be replayed, so no resume is exact"}
        in_play = self._in_play and bool(self._training.places)
        own = {"num_envs": 1, "in_play": in_play, "replay": replay}
        return super().get_state(with_episodes=False) | own

    def close(self) -> None:
        """Tell waiting simulators to try again, and free the port."""
        if self._closer is not None:
            self._closer()
        super().close()


def _close(episodes: OpenEpisodes, listener: Listener) -> None:
    episodes.close()
    listener.close()
