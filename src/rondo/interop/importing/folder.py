"""The files of an RLlib checkpoint, and which kinds of checkpoint can be read at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rondo.checkpoint.store import MANIFEST, reading
from rondo.errors import CheckpointError, IncompatibleError
from rondo.interop.importing.pickles import Stub, name_of, unpickle

CONSTRUCTOR = "class_and_ctor_args.pkl"
RETRAIN = "Train it again in Rondo, or record its play for BC to copy."
_ALGORITHMS = "PPO", "APPO", "IMPALA", "DQN"
_OLD_STACK = (
    "was written by RLlib's old API stack (Policy and ModelV2), and only the RLModules of the new "
    f"one are imported. {RETRAIN}"
)


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """A pickle's content. Whatever goes wrong in making sense of it is blamed on the file."""
    with reading(path):
        if path.exists() and not path.is_file():  # Reading a pipe or a device might never end.
            raise ValueError("it is not a plain file")
        yield unpickle(path.read_bytes())


class RLlibFolder:
    """What `Algorithm.save_to_path` wrote."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.modules = path / "learner_group" / "learner" / "rl_module"
        with reading(path):
            _require_known_layout(path)
            # With no local runner, the algorithm holds the pipelines itself.
            self.runner = (
                path if (path / "env_to_module_connector").is_dir() else path / "env_runner"
            )
        with opened(path / CONSTRUCTOR) as saved:
            args, kwargs = saved["ctor_args_and_kwargs"]
            self.algorithm = self._algorithm_of(saved["class"])
            config = args[0] if args else kwargs["config"]
            self.config: dict[str, Any] = dict(config.state if isinstance(config, Stub) else config)
        if self.config.get("enable_rl_module_and_learner") is False:
            raise IncompatibleError(f"{path} {_OLD_STACK}")
        runner = self.config.get("env_runner_cls")
        if runner is not None and not (
            isinstance(runner, Stub)
            and runner.is_from("ray.rllib", "SingleAgentEnvRunner", "MultiAgentEnvRunner")
        ):
            raise IncompatibleError(
                f"{path} was played by the custom env_runner_cls {name_of(runner)}, whose code may "
                f"change observations and actions. {RETRAIN}"
            )

    def _algorithm_of(self, found: Any) -> str:
        if isinstance(found, Stub) and found.is_from("ray.rllib.algorithms", *_ALGORITHMS):
            return found.name
        if not self.modules.is_dir():
            raise IncompatibleError(
                f"{self.path} holds a {name_of(found)}, which is not a whole algorithm. "
                "A module alone lacks its filter and its action scaling: give the folder that "
                "algo.save_to_path wrote."
            )
        raise IncompatibleError(
            f"{self.path} holds the algorithm {name_of(found)}, and only RLlib's own PPO, APPO, "
            f"IMPALA and DQN are imported. {RETRAIN}"
        )

    def policy_ids(self) -> list[str]:
        """The policies' ids, from RLlib's own list, so that a missing folder is noticed."""
        with opened(self.modules / CONSTRUCTOR) as saved:
            kwargs = saved["ctor_args_and_kwargs"][1]
            if "rl_module_specs" not in kwargs:
                raise IncompatibleError(
                    f"{self.path} is from an early form of RLlib's RLModules, and only checkpoints "
                    f"of 2.40 and later are imported. {RETRAIN}"
                )
            ids = sorted(kwargs["rl_module_specs"])
            if not ids or any(name in ("", "..") or Path(name).name != name for name in ids):
                raise ValueError("its policy ids are not names of folders")
        return ids

    def env_steps(self) -> int | None:
        """The env steps sampled so far, or None if the checkpoint has no local runner."""
        if self.runner == self.path:
            return None
        with opened(self.runner / "state.pkl") as state:
            return int(state["num_env_steps_sampled_lifetime"])


def _require_known_layout(path: Path) -> None:
    if not path.exists():
        raise CheckpointError(f"There is no RLlib checkpoint at {path}: that path does not exist.")
    if not path.is_dir():
        raise CheckpointError(f"{path} is a file. Give the whole folder that RLlib saved.")
    if (path / MANIFEST).exists():
        raise CheckpointError(
            f"{path} is Rondo's own already: open it with Policy.from_checkpoint."
        )
    if any(path.glob("*.msgpack")) or any(path.glob("*.msgpck")):
        raise IncompatibleError(
            f"{path} is in RLlib's msgpack format, which is not imported. Restore it in RLlib, and "
            "save it again with algo.save_to_path(path, use_msgpack=False)."
        )
    if any(any(path.glob(sign)) for sign in ("policies/", "policy_state.pkl", "checkpoint-[0-9]*")):
        raise IncompatibleError(f"{path} {_OLD_STACK}")
    signs = CONSTRUCTOR, "learner_group", "rllib_checkpoint.json"
    if not any((path / sign).exists() for sign in signs):
        inside = sorted([*path.glob("checkpoint_*/"), *path.glob("*/checkpoint_*/")])
        fix = f"Give one, such as {inside[-1]}." if inside else "Give the folder that RLlib saved."
        raise CheckpointError(f"{path} is no RLlib checkpoint: it has no {CONSTRUCTOR}. {fix}")
