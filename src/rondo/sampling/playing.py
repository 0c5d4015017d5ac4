"""Playing whole episodes from given seeds, for evaluation and for recording."""

from collections.abc import Collection, Generator, Sequence

from rondo.envs.batch import EnvBatch
from rondo.errors import logger
from rondo.maths.seeds import generator
from rondo.reporting.metrics import EpisodeSummary
from rondo.sampling.collector import Stepping
from rondo.sampling.messages import Fragment
from rondo.sampling.stepper import EnvStepper

LONG_EPISODE = 50_000  # Steps before the first warning. Atari's limit is 27,000.


def play_episodes(stepper: EnvStepper, seeds: Sequence[int], explore: Collection[str]) -> Stepping:
    """One whole episode for each seed, in order, with only the policies in `explore` sampling.

    Nothing carries over from one seed to the next. Several envs play consecutive seeds together,
    and only the first episode of each counts.
    """
    width, summaries = stepper.envs.num_envs, []
    for start in range(0, len(seeds), width):
        for policy_id, collector in stepper.collectors.items():
            collector.explores = policy_id in explore
            collector.generator = generator(seeds[start], "evaluation", policy_id)
            collector.begin_fragment(64)
        summaries += yield from _play_together(stepper, seeds[start : start + width])
    steps = sum(summary.length for summary in summaries)
    return Fragment(steps, {}, summaries, stepper.logger.take())


def _play_together(
    stepper: EnvStepper, seeds: Sequence[int]
) -> Generator[None, None, list[EpisodeSummary]]:
    stepper.start(seeds)
    finished: dict[int, EpisodeSummary] = {}
    steps, warn_at = 0, LONG_EPISODE
    while True:
        step_result = stepper.step()
        for env in step_result.finished:
            if env < len(seeds) and env not in finished:
                finished[env] = stepper.finish(env, 0)
        if len(finished) == len(seeds):
            return [finished[env] for env in range(len(seeds))]
        if (steps := steps + 1) == warn_at:
            env = min(set(range(len(seeds))) - finished.keys())
            _warn_if_endless(stepper.envs, env, seeds[env], steps)
            warn_at *= 4
        for env in step_result.finished:
            stepper.envs.reset(env, seeds[0])
        stepper.observe(step_result.finished)
        yield


def _warn_if_endless(envs: EnvBatch, env: int, seed: int, steps: int) -> None:
    if (envs.time_limit(env) or 0) <= steps:
        logger.warning(
            "The episode of %s with seed %d has not ended after %d steps, and is played on until "
            "it does. A policy, above all a greedy one, can loop for ever: give the env a time "
            "limit (gymnasium.wrappers.TimeLimit, or return truncated=True).",
            envs.env_spec.env_name,
            seed,
            steps,
        )
