"""The policies that a server acts with, and their replacement by a run's newer ones."""

import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from rondo.checkpoint.locating import PathLike, as_path, open_checkpoint
from rondo.checkpoint.run_record import numbered_checkpoints
from rondo.checkpoint.store import MANIFEST, Checkpoint
from rondo.envs.spaces import same_form
from rondo.errors import CheckpointError, describe, logger, suggest
from rondo.policy.building import warm_up
from rondo.policy.neural import NeuralPolicy
from rondo.policy.policy import Policy
from rondo.web.guard import Refusal

WATCH_SECONDS = 1.0


class Loaded(NamedTuple):
    """The policies of one checkpoint. `version` is its iteration, or 1 if it has none."""

    policies: dict[str, NeuralPolicy]
    version: str


class Models:
    """Every policy of the checkpoint at `path` that is not a script.

    `loaded` is replaced whole, so a request that reads it once sees one checkpoint.
    """

    def __init__(self, path: PathLike, overrides: Mapping[str, Any], trusted: bool) -> None:
        self._path, self._overrides, self._trusted = as_path(path), overrides, trusted
        self._seen = self._fingerprint()
        self.loaded = self._load(open_checkpoint(path, thorough=False))
        self._first_ids = list(self.loaded.policies)  # Callers may count on these for good.

    def get(self, policy_id: str | None) -> NeuralPolicy:
        """The policy of that id, or the one that was the only one at the start."""
        policies = self.loaded.policies
        if policy_id is None and len(self._first_ids) > 1:
            raise Refusal(422, f"There are several policies. Give 'policy': {list(policies)}.")
        if (name := self._first_ids[0] if policy_id is None else policy_id) not in policies:
            raise Refusal(404, f"There is no policy {name!r}. {suggest(name[:50], policies)}")
        return policies[name]

    def _load(self, checkpoint: Checkpoint) -> Loaded:
        policies = {}
        for name in (e["id"] for e in checkpoint.data("policies") if not e.get("scripted")):
            policy = Policy.from_checkpoint(
                checkpoint,  # type: ignore[arg-type]
                name,
                self._overrides,
                trusted=self._trusted,
            )
            assert isinstance(policy, NeuralPolicy)
            policy.check_weights(policy.get_weights(), f"policy {name!r}")
            policy.is_editable = False
            warm_up(policy)
            policies[name] = policy
        if not policies:
            raise CheckpointError(
                f"{checkpoint.folder} has only scripted policies, which are code."
            )
        return Loaded(policies, str(checkpoint.summary.get("training_iteration", 1)))

    def _fingerprint(self) -> list[bytes]:
        """The manifests that the path may lead to. Each is written last, and differs by save."""
        found = []
        with suppress(OSError):
            for folder in self._path, *numbered_checkpoints(self._path).values():
                with suppress(OSError):
                    found.append((folder / MANIFEST).read_bytes())
        return found

    def refresh(self) -> None:
        """Swap in the newest valid checkpoint, if there is a new one with the same interface."""
        if (seen := self._fingerprint()) == self._seen:
            return
        self._seen = seen
        try:
            checkpoint = open_checkpoint(self._path, thorough=False)
            loaded = self._load(checkpoint)
            for name in loaded.policies.keys() & self.loaded.policies.keys():
                _require_alike(self.loaded.policies[name], loaded.policies[name])
        except Exception as error:  # A user's own code runs while a policy loads.
            logger.warning("Still serving version %s. %s", self.loaded.version, describe(error))
        else:
            kept = {name: self.loaded.policies[name] for name in self._first_ids}
            self.loaded = Loaded(kept | loaded.policies, loaded.version)
            logger.warning("Now serving %s.", checkpoint.folder)

    def watch(self, stop: threading.Event) -> None:
        """`refresh` every second, until `stop` is set."""
        while not stop.wait(WATCH_SECONDS):
            self.refresh()


def _require_alike(old: NeuralPolicy, new: NeuralPolicy) -> None:
    def interface(policy: NeuralPolicy) -> list[Any]:
        memory = {name: (blank.shape, blank.dtype) for name, blank in policy.initial_memory.items()}
        form = policy.data_form
        fields = (form.obs.fields, form.actions.fields) if form and form.translates else None
        return [policy.agent_ids, memory, fields]

    pairs = (old.observation_space, new.observation_space), (old.action_space, new.action_space)
    has_same_spaces = all(one is other or same_form(one, other) for one, other in pairs)
    if not has_same_spaces or interface(old) != interface(new):
        raise CheckpointError(
            f"The newer policy {new.policy_id!r} has other spaces, columns, agents or memory, so "
            "requests would no longer fit. Restart the server to serve it."
        )
