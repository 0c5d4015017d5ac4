"""Filming the episodes of an evaluation while they are scored."""

import math
from numbers import Real
from typing import Any

import gymnasium
import numpy as np

from rondo.callbacks import Callback
from rondo.config.builder import AlgorithmConfig
from rondo.envs.sources import resolve
from rondo.errors import ConfigError, EnvError, describe_with_place
from rondo.reporting.video import INSTALL_VIDEO, VideoFile, as_rgb

_DEFAULT_FPS = 30.0


class VideoRecorder(Callback):
    """Adds a frame to a video after each reset and each step, with `caption` under it."""

    def __init__(self, video: VideoFile) -> None:
        self.caption = ""
        self._video, self._env_name = video, ""

    def attach(self, config: AlgorithmConfig) -> AlgorithmConfig:
        """A copy of `config` whose evaluations are filmed. It must not be trained."""
        seen = config.copy().update_from_dict({"num_envs_per_env_runner": 1})
        for key, value in config.evaluation_config.items():
            if key.partition(".")[0] in ("env", "env_config", "num_envs_per_env_runner"):
                seen.update_from_dict({key: value})
        if seen.num_envs_per_env_runner > 1:
            raise ConfigError(
                "A video shows one episode at a time, and this run evaluates "
                f"{seen.num_envs_per_env_runner} at once. Add "
                "--set evaluation_config.num_envs_per_env_runner=1."
            )
        changes = {
            "evaluation_num_env_runners": 0,  # The file is written by this process.
            "evaluation_parallel_to_training": False,
            "callbacks_class": [*config.callbacks_class, self],
        }
        if self._takes_render_mode(seen):
            changes["evaluation_config.env_config.render_mode"] = "rgb_array"
        return config.copy().update_from_dict(changes)

    def _takes_render_mode(self, config: AlgorithmConfig) -> bool:
        source = resolve(config.env)
        self._env_name = source.name
        try:
            env = source.make({**config.env_config, "render_mode": "rgb_array"}, 0, 0)
        except ConfigError as error:
            if "render_mode" not in str(error):
                raise
            return False  # It may draw all the same; the first frame will tell.
        if hasattr(env, "close"):
            env.close()
        return True

    def on_episode_start(self, *, env: Any = None, **kwargs: Any) -> None:
        if isinstance(env, gymnasium.vector.VectorEnv):
            raise ConfigError(
                f"{self._env_name} is a vector env, whose episodes cannot be filmed one by one. "
                "Name a single env with --set evaluation_config.env=..."
            )
        self._add_frame(env)

    def on_episode_step(self, *, env: Any = None, **kwargs: Any) -> None:
        self._add_frame(env)

    def _add_frame(self, env: Any) -> None:
        rendered = self._render(env)
        if (frame := as_rgb(rendered)) is None:
            if isinstance(rendered, np.ndarray):
                given = f"a {rendered.dtype} array of shape {rendered.shape}"
            else:
                given = "nothing" if rendered is None else f"a {type(rendered).__name__}"
            raise ConfigError(
                f"{self._env_name} cannot be filmed: render() gave {given}. Its class or factory "
                "must take render_mode='rgb_array', and render() must then return a uint8 array "
                "of shape (height, width, 3)."
            )
        self._video.add(frame, _fps_of(env), self.caption)

    def _render(self, env: Any) -> object:
        # An env that draws with its own generator would otherwise play another episode on film.
        randomness = getattr(getattr(env, "unwrapped", env), "np_random", None)
        bits = getattr(randomness, "bit_generator", None)
        before = None if bits is None else bits.state
        try:
            return env.render() if hasattr(env, "render") else None
        except NotImplementedError:
            return None
        except (ImportError, gymnasium.error.DependencyNotInstalled) as error:
            fix = f". Run: {INSTALL_VIDEO}" if "pygame" in str(error) else ""
            raise ConfigError(f"{self._env_name} needs a package to render: {error}{fix}") from None
        except Exception as error:
            reason = f"render() raised {describe_with_place(error)}"
            raise EnvError(f"{self._env_name} cannot be filmed: {reason}.") from error
        finally:
            if bits is not None:
                bits.state = before


def _fps_of(env: Any) -> float:
    for layer in env, getattr(env, "unwrapped", env):
        fps = (getattr(layer, "metadata", None) or {}).get("render_fps")
        if isinstance(fps, Real) and 0 < float(fps) < math.inf:
            return float(fps)
    return _DEFAULT_FPS
