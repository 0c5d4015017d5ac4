"""The Open Inference Protocol's REST routes. Each policy is a model, with its ONNX names."""

from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from fastapi import FastAPI, Request, Response
from pydantic_core import to_json

from rondo.envs.batch import Observations
from rondo.envs.spaces import ValueChecker, allocate, write
from rondo.errors import suggest
from rondo.maths.trees import Array, from_leaves
from rondo.policy.batches import answers, decide, masks_of, memory_of, naming_the_space, place_of
from rondo.policy.neural import NeuralPolicy
from rondo.policy.tensor_signature import TensorSignature, named_leaves
from rondo.serving.acting import loggable
from rondo.serving.decision_log import Decision, DecisionLog
from rondo.serving.models import Models
from rondo.serving.tensors import DATATYPES, Tensor, describe, read_tensors, write_tensor
from rondo.version import __version__
from rondo.web.guard import HEALTH_ROUTES, Refusal
from rondo.web.routes import Body, add_route, parse, read_bytes
from rondo.web.schemas import Schema, any_of, array_schema, object_schema

_JSON_LENGTH = "Inference-Header-Content-Length"


class Wanted(Body):
    """An output that the caller asks for."""

    name: str
    parameters: dict[str, Any] = {}


class Inference(Body):
    """A request. Its `parameters` may have `explore`, and with a log `episode`."""

    id: str | None = None
    parameters: dict[str, Any] = {}
    inputs: list[Tensor]
    outputs: list[Wanted] | None = None


def _observations(
    policy: NeuralPolicy, signature: TensorSignature, given: Mapping[str, Array]
) -> Observations:
    space, names = policy.observation_space, list(named_leaves(signature.tree, "obs"))
    states = [name for name in signature.input_forms if name.startswith("state_in_")]
    needed = names + (states if given.keys() & states else [])
    if missing := [name for name in needed if name not in given]:
        raise Refusal(422, f"The request lacks the inputs {missing}.")
    assert space is not None
    rows = len(given[names[0]])
    with naming_the_space(policy):
        obs = allocate(space, rows)
        write(obs, slice(None), from_leaves(signature.tree, map(given.get, names)))
        ValueChecker(space).check(obs)
        masks = masks_of(obs, given.get("action_mask"))
    # As in ONNX, an episode starts from states and a reward of zero.
    carried = [given[name].reshape(rows, -1) for name in ("reward", *states) if name in given]
    first = np.count_nonzero(np.hstack([np.zeros((rows, 0)), *carried]), axis=1) == 0
    return Observations(np.arange(rows), obs, given.get("reward", np.zeros(rows)), first, masks)


def _agents(policy: NeuralPolicy, given: Mapping[str, Array], rows: int) -> Array:
    if "agent" not in given:
        return np.full(rows, place_of(policy, None))
    if not np.isin(given["agent"], np.arange(len(policy.agent_ids))).all():
        raise Refusal(422, f"'agent' must hold places in the list {list(policy.agent_ids)}.")
    return given["agent"]


def _body_schema(signature: TensorSignature) -> Schema:
    inputs = [
        object_schema(
            {
                "name": {"const": name},
                "shape": {"const": [1, *shape], "description": "The first entry counts the rows."},
                "datatype": {"const": DATATYPES[dtype]},
                "data": array_schema({"type": "number"}, [int(np.prod(shape))]),
            }
        )
        for name, (dtype, shape) in signature.input_forms.items()
    ]
    outputs = object_schema({"name": {"enum": list(signature.output_forms)}})
    properties = {
        "id": {"type": "string"},
        "parameters": object_schema({"explore": {"type": "boolean"}}, ["explore"]),
        "inputs": {"type": "array", "items": any_of(inputs), "minItems": 1},
        "outputs": {"type": "array", "items": outputs},
    }
    return object_schema(properties, ["id", "parameters", "outputs"])


class InferenceRoutes:
    """The protocol's routes. `explores` is for requests that do not say."""

    def __init__(self, models: Models, log: DecisionLog | None, explores: bool) -> None:
        self._models, self._log, self._explores = models, log, explores
        self._signatures: WeakKeyDictionary[NeuralPolicy, TensorSignature] = WeakKeyDictionary()

    def add_to(self, app: FastAPI) -> None:
        """Add the routes to an app."""
        policies = self._models.loaded.policies
        known = [policy for policy in policies.values() if policy.observation_space is not None]
        body = any_of([_body_schema(TensorSignature(policy)) for policy in known] or [{}])
        add_route(app, HEALTH_ROUTES[0], self.live)
        add_route(app, HEALTH_ROUTES[1], self.ready)
        add_route(app, "/v2", self.server_metadata)
        # A policy's id may hold slashes, so the longer routes go first.
        for suffix, handler, schema in (
            ("/infer", self.infer, body),
            ("/ready", self.model_ready, None),
            ("", self.model_metadata, None),
        ):
            for version in {"version": {"type": "string"}}, {}:
                path = "/v2/models/{model:path}" + ("/versions/{version}" if version else "")
                parameters: dict[str, Schema] = {"model": {"enum": list(policies)}, **version}
                add_route(app, path + suffix, handler, schema, parameters=parameters)

    def _model(self, request: Request) -> tuple[NeuralPolicy, TensorSignature]:
        policy = self._models.get(request.path_params["model"])
        version = self._models.loaded.version
        if request.path_params.get("version", version) != version:
            raise Refusal(404, f"The only version of {policy.policy_id!r} here is {version}.")
        if policy.observation_space is None:
            raise Refusal(409, "This policy takes any input, so it has no tensors. Use /act.")
        if policy not in self._signatures:
            self._signatures[policy] = TensorSignature(policy)
        return policy, self._signatures[policy]

    async def live(self, request: Request) -> Any:
        """Whether the server is up."""
        return {"live": True}

    async def ready(self, request: Request) -> Any:
        """Whether it can act, which it can from the moment that it listens."""
        return {"ready": True}

    async def server_metadata(self, request: Request) -> Any:
        """The server's name and version."""
        return {"name": "rondo", "version": __version__, "extensions": ["binary_tensor_data"]}

    async def model_ready(self, request: Request) -> Any:
        """Whether a policy can act."""
        return {"name": self._model(request)[0].policy_id, "ready": True}

    async def model_metadata(self, request: Request) -> Any:
        """A policy's tensors, and as its version the iteration of its checkpoint."""
        policy, signature = self._model(request)
        ids = [{"name": "id", "datatype": "BYTES", "shape": [-1]}] if self._log else []
        return {
            "name": policy.policy_id,
            "versions": [self._models.loaded.version],
            "platform": "rondo",
            "inputs": describe(signature.input_forms),
            "outputs": describe(signature.output_forms) + ids,
        }

    async def infer(self, request: Request) -> Response:
        """The actions for a batch. Only the observations are required."""
        content = await read_bytes(request)
        length = request.headers.get(_JSON_LENGTH, str(len(content)))
        if not (length.isascii() and length.isdecimal() and len(length) < 12):
            raise Refusal(400, f"{_JSON_LENGTH} must be the number of bytes of the JSON.")
        body = parse(Inference, content[: int(length)])
        policy, signature = self._model(request)
        names = [*signature.output_forms, *(["id"] if self._log else [])]
        wanted = body.outputs or [Wanted(name=name) for name in names]
        for one in wanted:
            if one.name not in names:
                advice = suggest(one.name[:50], names)
                raise Refusal(422, f"The model has no output {one.name!r}. {advice}")
        with np.errstate(over="ignore", invalid="ignore"):
            given = read_tensors(body.inputs, content[int(length) :], signature.input_forms)
            outputs = self._outputs(policy, signature, given, body.parameters)
        as_bytes = body.parameters.get("binary_data_output")
        asked = {one.name: one.parameters.get("binary_data", as_bytes) for one in wanted}
        entries = [write_tensor(name, outputs[name], bool(asked[name])) for name in asked]
        answer: dict[str, Any] = {} if body.id is None else {"id": body.id}
        answer |= {"model_name": policy.policy_id, "model_version": self._models.loaded.version}
        text = to_json(answer | {"outputs": [entry for entry, _ in entries]}, inf_nan_mode="null")
        if raw := b"".join(part for _, part in entries):
            headers = {_JSON_LENGTH: str(len(text))}
            return Response(text + raw, headers=headers, media_type="application/octet-stream")
        return Response(text, media_type="application/json")

    def _outputs(
        self,
        policy: NeuralPolicy,
        signature: TensorSignature,
        given: Mapping[str, Array],
        parameters: Mapping[str, Any],
    ) -> dict[str, Array]:
        explore, episode = parameters.get("explore", self._explores), parameters.get("episode")
        if not isinstance(explore, bool) or not isinstance(episode, str | None):
            raise Refusal(
                422, "In 'parameters', 'explore' is true or false, and 'episode' is text."
            )
        seen, log = _observations(policy, signature, given), self._log
        states = {f"state_in_{n}": name for n, name in enumerate(signature.states)}
        carried = {name: given[key] for key, name in states.items() if key in given}
        memory = memory_of(policy, _agents(policy, given, len(seen.slots)), carried)
        generator = np.random.default_rng() if explore else None
        actions, logp = decide(policy, seen, memory, generator, with_logp=log is not None)
        after = memory.get_state()
        values = [*named_leaves(actions, "action").values(), *map(after.get, signature.states)]
        forms = zip(signature.output_forms.items(), values, strict=True)
        outputs = {name: np.asarray(value, dtype) for (name, (dtype, _)), value in forms}
        if log is not None:
            ids, version = [], self._models.loaded.version
            for row, action in enumerate(answers(policy, actions)):
                row_logp = loggable(policy, None if logp is None else float(logp[row]), explore)
                decision = Decision(seen.subset(seen.slots[[row]]), action, row_logp, version)
                ids.append(log.add(policy, decision, episode and f"{episode}/{row}"))
            outputs["id"] = np.array(ids)
        return outputs
