"""The simulator's side of `rondo.ExternalEnv`.

This file needs only Python's standard library, so it can be copied to the simulator's machine.
"""

from __future__ import annotations

import http.client
import json
import logging
import os
import threading
import time
import uuid
from typing import Any
from urllib.parse import urlsplit

_LOGGER = logging.getLogger("rondo")
_WARN_AFTER_SECONDS = 5  # Of failing to reach the trainer.


class PolicyClientError(RuntimeError):
    """A failed request. `status` is its HTTP status, or None if the trainer never answered."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def _json_default(value: Any) -> Any:
    if hasattr(value, "tolist"):  # Arrays and scalars of NumPy, torch and the like.
        return value.tolist()
    raise TypeError(f"A {type(value).__name__} cannot be sent. Use numbers, lists and dicts.")


class PolicyClient:
    """A connection to one runner of a trainer. Threads may share it, each with its own episodes.

    Every call is retried until it is answered, and takes effect only once. If the trainer has
    restarted, an episode goes on as a new one there. With several agents, observations, actions,
    rewards and infos are dicts by agent.

    Args:
        address: the runner's URL, such as "http://127.0.0.1:9900".
        inference_mode: RLlib's argument. Only "remote" is possible.
        token: the trainer's access token; by default, the environment variable RONDO_TOKEN.
        timeout: the seconds for which a call waits for the trainer.

    Raises:
        PolicyClientError: from any call, if it is refused or its time is up.
    """

    def __init__(
        self,
        address: str = "http://127.0.0.1:9900",
        inference_mode: str = "remote",
        *,
        token: str | None = None,
        timeout: float = 600.0,
    ) -> None:
        if inference_mode != "remote":
            raise ValueError(
                "Actions always come from the trainer, since this client holds no network. Leave "
                "inference_mode out."
            )
        self._url = urlsplit(address if "://" in address else f"http://{address}")
        if self._url.scheme not in ("http", "https") or not self._url.hostname:
            raise ValueError(f"The address must be like http://127.0.0.1:9900, not {address!r}.")
        self._timeout = timeout
        self._headers = {"Content-Type": "application/json"}
        if token := token or os.environ.get("RONDO_TOKEN"):
            self._headers["Authorization"] = f"Bearer {token}"
        self._local = threading.local()
        self._episodes: dict[str, dict[str, Any]] = {}

    def start_episode(self, episode_id: str | None = None, training_enabled: bool = True) -> str:
        """Open an episode and return its id. One that is not for training gets greedy actions."""
        episode_id = uuid.uuid4().hex if episode_id is None else str(episode_id)
        start = {"episode_id": episode_id, "training_enabled": bool(training_enabled)}
        self._post("start_episode", start)
        self._episodes[episode_id] = {"start": start, "seq": 0}
        return episode_id

    def get_action(
        self, episode_id: str, observation: Any, info: Any = None, reward: Any = None
    ) -> Any:
        """The action for an observation, as numbers and lists.

        `info` may hold an `action_mask`. A `reward` saves the call to `log_returns` before it.
        """
        answer = self._call("get_action", episode_id, obs=observation, info=info, reward=reward)
        return _with_keys_of(observation, answer["action"])

    def log_action(
        self, episode_id: str, observation: Any, action: Any, info: Any = None, reward: Any = None
    ) -> Any:
        """Record an action that the simulator chose itself, in place of `get_action`.

        With several agents, the policy acts for those that `action` lacks, and all are returned.
        """
        given = {"obs": observation, "action": action, "info": info, "reward": reward}
        return _with_keys_of(observation, self._call("log_action", episode_id, **given)["action"])

    def log_returns(
        self, episode_id: str, reward: Any, info: Any = None, multiagent_done_dict: Any = None
    ) -> None:
        """Add to the last action's reward. `multiagent_done_dict` flags agents that terminated."""
        self._call("log_returns", episode_id, reward=reward, info=info, done=multiagent_done_dict)

    def end_episode(
        self,
        episode_id: str,
        observation: Any = None,
        truncated: bool = False,
        info: Any = None,
        reward: Any = None,
    ) -> None:
        """End an episode. If it was cut off, as by a time limit, say `truncated=True`."""
        given = {"obs": observation, "truncated": bool(truncated), "info": info, "reward": reward}
        self._call("end_episode", episode_id, **given)
        self._episodes.pop(str(episode_id), None)

    def close(self) -> None:
        """Close this thread's connection. The next call opens another."""
        if (connection := vars(self._local).pop("connection", None)) is not None:
            connection.close()

    def _call(self, route: str, episode_id: str, **given: Any) -> dict[str, Any]:
        body = {key: value for key, value in given.items() if value is not None}
        body["episode_id"] = episode_id = str(episode_id)
        if (episode := self._episodes.get(episode_id)) is not None:
            body["seq"] = episode["seq"] = episode["seq"] + 1
        while True:
            try:
                return self._post(route, body)
            except PolicyClientError as error:
                if error.status == 410:
                    self._episodes.pop(episode_id, None)
                if error.status != 404 or episode is None:
                    raise
            self._post("start_episode", {**episode["start"], "resumed": True})

    def _post(self, route: str, body: dict[str, Any]) -> dict[str, Any]:
        content = json.dumps(body, default=_json_default).encode()
        began, pause, has_warned = time.monotonic(), 0.01, False
        while True:
            try:
                status, answer = self._exchange(route, content, began + self._timeout)
            except (OSError, http.client.HTTPException) as error:
                status, answer = None, {"error": f"{type(error).__name__}: {error}"}
            if status == 200:
                return answer
            if status not in (None, 502, 503, 504):
                raise PolicyClientError(f"{route}: {answer.get('error')}", status)
            waited = time.monotonic() - began
            problem = f"No trainer answers at {self._url.netloc} ({answer.get('error')})."
            if waited >= self._timeout:
                raise PolicyClientError(f"{problem} Gave up after {self._timeout:g} s.")
            if waited > _WARN_AFTER_SECONDS and not has_warned:
                has_warned = True
                _LOGGER.warning("%s Trying for up to %g s.", problem, self._timeout)
            time.sleep(pause := min(2 * pause, 0.5))

    def _exchange(self, route: str, content: bytes, deadline: float) -> tuple[int, dict[str, Any]]:
        url, seconds = self._url, max(0.01, deadline - time.monotonic())
        if (connection := getattr(self._local, "connection", None)) is None:
            is_plain = url.scheme == "http"
            kind = http.client.HTTPConnection if is_plain else http.client.HTTPSConnection
            connection = self._local.connection = kind(url.netloc, timeout=seconds)
        elif connection.sock is not None:
            connection.sock.settimeout(seconds)
        try:
            connection.request("POST", f"{url.path.rstrip('/')}/{route}", content, self._headers)
            response = connection.getresponse()
            text = response.read()
        except BaseException:  # Ctrl-C too, or the next request would read this one's response.
            self.close()
            raise
        is_json = response.getheader("Content-Type") == "application/json"
        return response.status, json.loads(text) if is_json else {"error": response.reason}


def _with_keys_of(observation: Any, action: Any) -> Any:
    """The action keyed by the observation's agent ids, which JSON had turned into strings."""
    if not (isinstance(observation, dict) and isinstance(action, dict)):
        return action
    keys = {str(key): key for key in observation}
    return {keys.get(name, name): part for name, part in action.items()}
