"""Seeding an Atari episode without loading the ROM again.

ALE takes a seed only while it loads a ROM, which is twenty times the rest of a reset, and Rondo
seeds every episode. Two loads differ only in the state of the generator of sticky actions. So a
snapshot of one load, with that state replaced, starts the very episode that another load would.
"""

import struct
import sys
from typing import Any

import gymnasium
import numpy as np

from rondo.errors import logger

# The emulator's settings that take effect when it loads. A snapshot holds for one set of values.
_SETTINGS = (
    *("color_averaging", "cpu", "frame_skip", "max_num_frames", "max_num_frames_per_episode"),
    *("paddle_max", "paddle_min", "palette", "repeat_action_probability", "reward_max"),
    *("reward_min", "system_random_seed", "truncate_on_loss_of_life"),
)
# A snapshot lacks the state of the window, the sound and the recorders.
_SWITCHES = "display_screen", "sound", "sound_obs"
_RECORDERS = "record_screen_dir", "record_sound_filename"
# A serialised state is six numbers, the length of its body, the body, and two more numbers.
_BODY_LENGTH_AT, _AROUND_BODY = 24, 36
_TRIAL_FRAMES = 200
_verdicts: dict[tuple[Any, ...], bool] = {}  # By game and settings: whether a snapshot is exact.


def spare_reloads(env: Any) -> Any:
    """Have the Atari emulators in `env`, under any wrappers, restore a snapshot on a seeded reset.
    Other envs, and subclasses that load in their own way, are left alone. Returns `env`."""
    ale = sys.modules.get("ale_py.env")
    if ale is None or not isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv):
        return env
    inner: Any = env.unwrapped
    if isinstance(inner, gymnasium.vector.SyncVectorEnv):
        for member in inner.envs:
            spare_reloads(member)
    elif isinstance(inner, ale.AtariEnv):
        load = getattr(getattr(inner, "load_game", None), "__func__", None)
        if load is not None and load is ale.AtariEnv.load_game:
            inner.load_game = _Loader(inner)
    return env


class _Loader:
    """One env's `load_game`. The first call loads the ROM and takes the snapshot. Before a process
    relies on the snapshots of a game, it compares one with a real load."""

    def __init__(self, env: Any) -> None:
        self._env, self._load = env, env.load_game
        self._key: tuple[Any, ...] | None = None
        self._snapshot: _Snapshot | None = None

    def __call__(self) -> None:
        env, ale = self._env, self._env.ale
        is_plain = not any(map(ale.getBool, _SWITCHES)) and not any(map(ale.getString, _RECORDERS))
        game = env._game, env._game_mode, env._game_difficulty
        key = (*game, *map(ale.getString, _SETTINGS)) if is_plain else None
        if key is None or key != self._key:
            self._load()
            self._key, self._snapshot = key, _Snapshot(ale)
        elif self._snapshot is not None and self._is_exact(key, self._snapshot):
            self._snapshot.restore(ale)
        else:
            self._load()

    def _is_exact(self, key: tuple[Any, ...], snapshot: "_Snapshot") -> bool:
        if key not in _verdicts and snapshot.is_usable:
            ale = self._env.ale
            snapshot.restore(ale)
            restored = _trial(ale)
            self._load()
            _verdicts[key] = restored == _trial(ale)
            if not _verdicts[key]:
                logger.info("A snapshot of %s is not exact, so each episode loads the ROM.", key[0])
        return snapshot.is_usable and _verdicts[key]


class _Snapshot:
    """The state of an emulator that has just loaded its ROM, cut around its generator."""

    def __init__(self, ale: Any) -> None:
        state = ale.cloneState(include_rng=True)
        self._state_type, data = type(state), state.serialize()
        words = _generator_words(ale)
        self._before, found, self._after = data.partition(words)
        self._length = len(words)
        body = _number_at(data, _BODY_LENGTH_AT)
        # A game whose loading draws from the generator has another state after each seed.
        self.is_usable = bool(found) and body == len(data) - _AROUND_BODY

    def restore(self, ale: Any) -> None:
        """Put the emulator in the state that loading with its present seed would."""
        words, before = _generator_words(ale), bytearray(self._before)
        for place in _BODY_LENGTH_AT, len(before) - 4:  # The lengths that include the words.
            length = _number_at(before, place) + len(words) - self._length
            struct.pack_into("<i", before, place, length)
        ale.restoreState(self._state_type(bytes(before) + words + self._after))


def _number_at(data: bytes | bytearray, place: int) -> int:
    return int.from_bytes(data[place : place + 4], "little")


def _generator_words(ale: Any) -> bytes:
    """A Mersenne Twister that has just got the emulator's seed, as C++ writes it."""
    state: Any = np.random.RandomState(ale.getInt("random_seed") % 2**32).get_state()
    return " ".join(map(str, state[1].tolist())).encode()


def _trial(ale: Any) -> list[Any]:
    """The screens, rewards, lives and final state of a short rollout with fixed actions."""
    ale.reset_game()
    actions, seen = ale.getMinimalActionSet(), [ale.getScreen().tobytes()]
    for frame in range(_TRIAL_FRAMES):
        seen += ale.act(actions[frame // 3 % len(actions)]), ale.lives(), ale.getScreen().tobytes()
    return [*seen, ale.cloneState(include_rng=True).serialize()]
