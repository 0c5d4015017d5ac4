"""Exporting a policy to ONNX, and checking the file against the policy before it is written."""

import copy
import dataclasses
import importlib.util
import json
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.distributions import Distribution

from rondo.config.serialisation import to_plain
from rondo.connectors.memory import Memory
from rondo.envs.batch import Observations
from rondo.envs.spaces import mask_rows, stack
from rondo.errors import ConfigError, RondoError, describe
from rondo.interop.connector_ops import TWINS
from rondo.interop.policy_module import PolicyGraph
from rondo.maths.trees import Array, Columns, Tree, from_leaves, leaves
from rondo.networks.user_code import name_of
from rondo.policy.neural import NeuralPolicy
from rondo.policy.policy import Policy
from rondo.policy.tensor_signature import TensorSignature
from rondo.reporting.run_folder import replace_file
from rondo.version import __version__

_ROWS, _STEPS = 5, 8  # Of the check. Tracing has 2 rows, so a fixed batch size would show.
_DRAWS = 100  # Attempts at a random input that the policy accepts, for each of those steps.


def export_onnx(policy: Policy, path: Path, action_mask: bool | None) -> None:
    """Write the file that `Policy.export_onnx` describes."""
    for package in "onnx", "onnxscript", "onnxruntime":
        if not importlib.util.find_spec(package):
            raise ConfigError(
                f"Exporting to ONNX needs {package}: in Rondo's clone, run pip install '.[onnx]'"
            )
    if not isinstance(policy, NeuralPolicy):
        raise ConfigError("A scripted policy is Python code, which cannot be exported to ONNX.")
    unsupported = [f"{connector.name} (joint)" for connector in policy.joint or ()] + [
        f"{connector.name} (position {position} of {pipeline.place})"
        for pipeline in (policy.env_to_module, policy.module_to_env)
        for position, connector in enumerate(pipeline)
        if type(connector) not in TWINS
    ]
    if unsupported or policy.observation_space is None:
        raise ConfigError(
            f"Nothing was written: {', '.join(unsupported)} cannot be exported, since ONNX can "
            "hold only the built-in connectors. Remove it, and do its work where the file is used."
        )
    graph = PolicyGraph(policy, TensorSignature(policy, action_mask)).eval()
    content = _trace(graph)
    _check(content, graph)
    replace_file(path, content)


def _draw(graph: PolicyGraph, rows: int, seed: int) -> dict[str, Array]:
    feeds = {}
    for number, (name, space) in enumerate(graph.inputs.items()):
        space = copy.deepcopy(space)
        space.seed(1000 * seed + number)
        batch = stack(space, [space.sample() for _ in range(rows)])
        # Bounds that stand for infinity would overflow the network.
        feeds[name] = np.nan_to_num(batch).clip(-1e4, 1e4) if batch.dtype.kind == "f" else batch
    return feeds


def _blank_states(graph: PolicyGraph, rows: int) -> dict[str, Array]:
    shapes = enumerate(graph.states.values())
    return {f"state_in_{n}": np.zeros((rows, *shape), np.float32) for n, shape in shapes}


def _trace(graph: PolicyGraph) -> bytes:
    example = _draw(graph, 2, seed=0) | _blank_states(graph, 2)
    batch, torch_logger = torch.export.Dim("batch"), logging.getLogger("torch.onnx")
    level = torch_logger.level
    torch_logger.setLevel(logging.ERROR)
    # A distribution that tests its arguments branches on data, which cannot be traced.
    validates = Distribution._validate_args
    Distribution.set_default_validate_args(False)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            program: Any = torch.onnx.export(
                graph,
                tuple(map(torch.from_numpy, example.values())),
                input_names=list(example),
                output_names=list(graph.signature.output_forms),
                dynamic_shapes=(tuple({0: batch} for _ in example),),
                dynamo=True,
                verbose=False,
            )
    except Exception as error:
        custom = ", ".join(map(name_of, graph.policy.config.settings.custom_networks()))
        raise ConfigError(
            f"torch cannot export this network{custom and f', made with {custom}'}: "
            f"{describe(error.__cause__ or error)[:500]}"
        ) from error
    finally:
        torch_logger.setLevel(level)
        Distribution.set_default_validate_args(validates)
    model = program.model_proto
    for key, value in _metadata(graph).items():
        text = value if isinstance(value, str) else json.dumps(value)
        model.metadata_props.add(key=key, value=text)
    return bytes(model.SerializeToString())


def _metadata(graph: PolicyGraph) -> dict[str, Any]:
    """What a program that has only the file needs to know of the policy."""
    policy, form = graph.policy, graph.policy.data_form
    metadata = {
        "rondo_version": __version__,
        "algorithm": policy.config.algorithm,
        "policy_id": policy.policy_id,
        "agent_ids": to_plain(list(policy.agent_ids)),
        "observation_space": to_plain(policy.observation_space),
        "action_space": to_plain(policy.action_space),
        "inputs": list(graph.signature.input_forms),
        "outputs": list(graph.signature.output_forms),
    }
    if form is not None and form.translates:
        for key, codec in ("observation_columns", form.obs), ("action_columns", form.actions):
            metadata[key] = list(map(dataclasses.asdict, codec.fields))
    return metadata


def _check(content: bytes, graph: PolicyGraph) -> None:
    """Play some steps of random input on both, and compare the actions and the memories."""
    import onnxruntime

    try:
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise ConfigError(f"onnxruntime cannot run the export: {describe(error)}") from error
    if any(isinstance(entry.shape[0], int) for entry in session.get_inputs()):
        raise ConfigError(
            "Tracing fixed the batch size, so nothing was written. In a custom encoder or "
            "module, write x.shape[0] in place of len(x)."
        )
    policy, memory, states = graph.policy, Memory(_ROWS), _blank_states(graph, _ROWS)
    wanted = {entry.name for entry in session.get_inputs()}
    for step in range(_STEPS):
        feeds, decided, actions, memory = _play(graph, memory, step)
        outputs = session.run(None, {k: v for k, v in (feeds | states).items() if k in wanted})
        remembered = [memory.get_state()[name] for name in graph.states]
        clear = ~_is_near_tie(policy, decided.get("action_dist_inputs"))
        names = [entry.name for entry in session.get_outputs()]
        for name, found, expected in zip(
            names, outputs, [*leaves(actions), *remembered], strict=True
        ):
            # Rounding a resized image to bytes can go either way.
            slack = 1.0 if expected.dtype == np.uint8 and name.startswith("state") else 1e-3
            if found.shape != expected.shape or not np.allclose(
                found[clear], expected[clear], 1e-3, slack
            ):
                raise ConfigError(
                    f"The exported graph's {name} differs from the policy's; nothing was written."
                    " A custom encoder or module may do something that tracing cannot follow."
                )
        states = {
            name: rows.astype(np.float32) for name, rows in zip(states, remembered, strict=True)
        }


def _play(graph: PolicyGraph, before: Memory, step: int) -> tuple[Columns, Columns, Tree, Memory]:
    """One step of the policy itself on random input: that input, its decisions, its actions and its
    memory afterwards. A user's module may refuse input that its env never gives."""
    policy, errors = graph.policy, []
    for attempt in range(_DRAWS):
        feeds, memory = _draw(graph, _ROWS, step + attempt * _STEPS), copy.deepcopy(before)
        rewards = feeds.get("reward", np.zeros(_ROWS))
        rewards *= step > 0
        memory.agents = feeds.get("agent", memory.agents)
        obs = from_leaves(graph.tree, feeds.values())
        mask = obs.get("action_mask") if isinstance(obs, dict) else None
        mask = feeds.get("action_mask") if mask is None else mask_rows(mask, _ROWS)
        observations = Observations(np.arange(_ROWS), obs, rewards, np.full(_ROWS, step == 0), mask)
        try:
            observed = policy.preprocess(observations, memory)
            decided, actions = policy.select_actions(observed, policy.noise(None, _ROWS), memory)
        except RondoError as error:
            errors.append(error)
        else:
            return feeds, decided, actions, memory
    raise ConfigError(
        "The export is checked on samples of the observation space, and the policy took none of "
        f"them, so nothing was written: {errors[0]}"
    ) from errors[0]


def _is_near_tie(policy: NeuralPolicy, parameters: Array | None) -> Array:
    """Rows in which rounding could fairly pick another option."""
    tied = np.zeros(_ROWS, bool)
    if parameters is None:
        return tied
    for logits in np.split(parameters, np.cumsum(policy.layout.choice_sizes), axis=1)[:-1]:
        best = logits.max(axis=1, keepdims=True)
        tied |= (logits > best - 1e-5 * (1 + np.abs(best))).sum(axis=1) > 1
    return tied
