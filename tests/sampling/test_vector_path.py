"""Vector envs are stepped with arrays alone, and give what one member at a time would."""

import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv

from rondo.reporting.metrics import EpisodeColumns, EpisodeMetrics
from tests.support import learner_of, on_delivery
from tests.training.helpers import small, untimed


class Clocks(VectorEnv):
    """Member i ends after 2 + i % 3 steps: by truncation if i is odd. Each step pays its action,
    and the mask, which members 0 and 1 do not give, allows only the time modulo 2."""

    single_observation_space, single_action_space = spaces.Box(0, 9, (1,)), spaces.Discrete(2)

    def __init__(self, mode, num_envs=6):
        self.num_envs, self.metadata = num_envs, {"autoreset_mode": mode}
        self.member, self.time = np.arange(num_envs), np.zeros(num_envs, int)
        self.ended = np.zeros(num_envs, bool)

    def look(self):
        masks = np.eye(2, dtype=bool)[self.time % 2]
        infos = {"time": self.time.copy(), "action_mask": masks, "_action_mask": self.member > 1}
        return self.time[:, None].astype(np.float32), infos

    def reset(self, *, seed=None, options=None):
        self.time[slice(None) if options is None else options["reset_mask"]] = 0
        return self.look()

    def step(self, actions):
        assert ((actions == self.time % 2) | (self.member < 2) | self.ended).all()
        self.time = np.where(self.ended, 0, self.time + 1)
        ends, mode = self.time == 2 + self.member % 3, self.metadata["autoreset_mode"]
        obs, infos = self.look()
        if mode is AutoresetMode.NEXT_STEP:
            self.ended = ends
        elif mode is AutoresetMode.SAME_STEP:
            final = {"final_obs": obs, "final_info": infos}
            obs, infos = self.reset(options={"reset_mask": ends})
            infos |= final
        return (
            obs,
            actions * 1.0,
            ends & (self.member % 2 == 0),
            ends & (self.member % 2 > 0),
            infos,
        )


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_hook_sees_each_members_info_and_changes_nothing(mode):
    ends, runs = set(), []

    def note(episode):
        ends.add((episode.env_index % 6, len(episode), int(episode.get_infos()["time"])))

    for hooks in {}, {"callbacks_on_episode_end": note}:
        sizes = {"num_envs_per_env_runner": 12, "metrics_num_episodes_for_smoothing": 7}
        with small(lambda: Clocks(mode), **sizes, **hooks).build() as algo:
            runs.append(tables := [])
            on_delivery(learner_of(algo), lambda _, t, to=tables: to.append(t.get_state()))
            tables += [[untimed(algo.train()) for _ in range(3)], algo.get_weights()]
    np.testing.assert_equal(*runs)
    assert ends == {(member, 2 + member % 3, 2 + member % 3) for member in range(6)}


@pytest.mark.parametrize("mode", AutoresetMode)
def test_the_python_calls_do_not_grow_with_the_members(mode):
    counts = []

    def count(frame, event, _):
        counts[-1] += event == "call"

    for members in 60, 600:
        sizes = {"num_envs_per_env_runner": members, "train_batch_size": 8 * members}
        sizes |= {"minibatch_size": 8 * members, "metrics_num_episodes_for_smoothing": 5}
        with small(lambda n=members: Clocks(mode, n), **sizes).build() as algo:
            for _ in range(6):  # The first steps are watched for global generators.
                algo.train()
            counts.append(0)
            sys.setprofile(count)
            try:
                algo.train()
            finally:
                sys.setprofile(None)
    assert counts[1] - counts[0] < 300


def test_a_reset_that_reuses_the_infos_leaves_those_of_other_members():
    class Reusing(Clocks):
        def __init__(self):
            super().__init__(AutoresetMode.DISABLED)
            self.infos = {"ended": np.zeros(6, bool)}

        def reset(self, **arguments):
            self.infos["ended"][:] = False
            return super().reset(**arguments)[0], self.infos

        def step(self, actions):
            obs, rewards, terminated, truncated, _ = super().step(self.time % 2)
            self.infos["ended"][:] = terminated | truncated
            return obs, rewards, terminated, truncated, self.infos

    seen = set()
    hook = {"callbacks_on_episode_end": lambda episode: seen.add(episode.get_infos()["ended"])}
    with small(lambda: Reusing(), **hook).build() as algo:
        algo.train()
    assert seen == {True}


def test_the_latest_episodes_of_several_runners_are_merged_in_time_order():
    runners = [EpisodeColumns("p", "a", 10), EpisodeColumns("p", "a", 50)]
    runners[0].add(*np.array([[11, 12], [1, 2], [1, 2]]))
    runners[0].add(*np.array([[14, 16], [4, 6], [4, 6]]))
    runners[1].add(*np.array([[53, 55], [3, 5], [3, 5]]))
    metrics = EpisodeMetrics(3)
    metrics.add(runners, [])
    assert [episode.length for episode in metrics.episodes] == [4, 5, 6]
    assert metrics.report()["num_episodes"] == 6 and runners[0][-3].by_policy == {"p": 2}


def test_ales_vector_env_trains_in_both_of_its_modes():
    pytest.importorskip("ale_py")
    sizes = {"img_height": 10, "img_width": 10, "max_num_frames_per_episode": 20, "noop_max": 0}
    for mode in AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP:
        own = {"autoreset_mode": mode, "num_threads": 1, **sizes}
        config = small(lambda own=own: gymnasium.make_vec("ALE/Pong-v5", 1, **own))
        with config.env_runners(num_envs_per_env_runner=1).build() as algo:
            runners = algo.train()["env_runners"]
        assert runners["sampling_path"] == "vector" and 4 <= runners["episode_len_mean"] <= 5
