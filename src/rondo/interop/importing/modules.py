"""One of RLlib's default modules, as the settings and weights of Rondo's network."""

import re
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from rondo.envs.spaces import Space, choices_of, space_tree
from rondo.errors import IncompatibleError
from rondo.interop.importing.folder import CONSTRUCTOR, RETRAIN, opened
from rondo.interop.importing.pickles import Stub, as_array, name_of
from rondo.interop.importing.spaces import space_of
from rondo.maths.constants import LOG_STD_LIMIT
from rondo.maths.trees import Array, leaves
from rondo.networks.dense import ACTIVATIONS

# For each algorithm, the names that its default module and catalog have had.
_PPO_CLASSES = "DefaultPPOTorchRLModule", "PPOTorchRLModule", "PPOCatalog"
_DEFAULT_CLASSES = {
    "PPO": _PPO_CLASSES,
    "IMPALA": _PPO_CLASSES,
    "APPO": ("DefaultAPPOTorchRLModule", "APPOTorchRLModule", *_PPO_CLASSES),
    "DQN": (
        "DefaultDQNTorchRLModule",
        "DQNRainbowTorchRLModule",
        "DQNCatalog",
        "DQNRainbowCatalog",
    ),
}
_UNSUPPORTED = {
    "use_attention": "attention",
    "noisy": "noisy layers",
    "fcnet_use_layernorm": "layer normalisation",
    "head_fcnet_use_layernorm": "layer normalisation",
}
_CLIP = "log_std_clip_param_const"
_TARGETS = "_target_", "_old_"  # DQN's and APPO's.

Layer = tuple[Array, Array]


@dataclass
class Module:
    """One of RLlib's default RLModules, in Rondo's terms."""

    observations: spaces.Box  # As the connectors leave them.
    actions: Space
    settings: dict[str, Any]  # Rondo's.
    weights: dict[str, Array]  # Under Rondo's names.


def read_module(folder: Path, algorithm: str) -> Module:
    with opened(folder / CONSTRUCTOR) as saved:
        kwargs = saved["ctor_args_and_kwargs"][1]
        _require_default(saved["class"], "RLModule", algorithm)
        if kwargs.get("catalog_class") is not None:
            _require_default(kwargs["catalog_class"], "Catalog", algorithm)
        model = kwargs["model_config"] or {}
        model = dict(model.state if isinstance(model, Stub) else model)
        observations = _require_supported(model, space_of(kwargs["observation_space"]), algorithm)
        actions = space_of(kwargs["action_space"])
        logits, means, deviations = _output_rows(actions)
        shape: dict[str, Any] = {
            "fcnet_activation": _activation(model, "fcnet_activation", "tanh"),
            "head_fcnet_activation": _activation(model, "head_fcnet_activation", "relu"),
        }
        if model.get("use_lstm"):
            # RLlib's default modules ignore lstm_use_prev_action and lstm_use_prev_reward.
            shape |= {"use_lstm": True, "max_seq_len": int(model.get("max_seq_len", 20))}
        settings: dict[str, Any] = {"algorithm": algorithm, "model_config": shape}
        if algorithm == "DQN":
            settings["epsilon"] = _epsilon(model["epsilon"])
        limit = float(model.get("log_std_clip_param", LOG_STD_LIMIT))

    # Earlier releases named the same pickle module_state.pt.
    path = min(folder.glob("module_state.p*"), default=folder / "module_state.pkl")
    with opened(path) as state:
        weights = _Weights(state, path.stat().st_size)
        names = weights.dqn_names() if algorithm == "DQN" else weights.ppo_names()
        lstms = {part: names[part] for part in names if "use_lstm" in shape and "encoder" in part}
        parts = weights.parts(names | {part: f"{name}.tokenizer" for part, name in lstms.items()})
        imported: dict[str, Array] = {}
        outputs = len(logits + means + deviations)
        shape["fcnet_hiddens"] = [len(bias) for _, bias in parts["encoder"]]
        shape["head_fcnet_hiddens"] = [len(bias) for _, bias in parts["policy_head"][:-1]]
        for part, name in lstms.items():
            cells = shape["lstm_cell_size"] = parts["policy_head"][0][0].shape[1]
            lstm = weights.lstm(name, shape["fcnet_hiddens"][-1], cells)
            imported |= {f"{part}.rnn.{key}": array for key, array in lstm.items()}
        if algorithm == "DQN":
            settings["dueling"] = "value_head" in parts
        else:
            shape["vf_share_layers"] = "value_encoder" not in parts
            shape["free_log_std"] = "pi.log_std" in state
            if shape["free_log_std"]:
                imported["log_std"] = weights.take("pi.log_std", (len(means),)).clip(-limit, limit)
                outputs = len(means)
            elif isinstance(actions, spaces.Box) and limit != LOG_STD_LIMIT:
                raise IncompatibleError(
                    f"It has log_std_clip_param={limit}, and Rondo's limit is always "
                    f"{LOG_STD_LIMIT}, so it would explore differently. {RETRAIN}"
                )
        weights.require_all_taken()
        _require_fit(parts, observations.shape[0], outputs, shape)
        order = (logits + means + deviations)[:outputs]
        matrix, bias = parts["policy_head"][-1]
        parts["policy_head"][-1] = matrix[order], bias[order]
        for part, layers in parts.items():
            stack = f"{part}.encoder" if part in lstms else part
            for index, (matrix, bias) in enumerate(layers):
                imported |= {f"{stack}.{index}.weight": matrix, f"{stack}.{index}.bias": bias}
    return Module(observations, actions, settings, imported)


def _require_default(found: Any, kind: str, algorithm: str) -> None:
    names = _DEFAULT_CLASSES[algorithm]
    if not (isinstance(found, Stub) and found.is_from("ray.rllib.algorithms", *names)):
        raise IncompatibleError(
            f"It uses the custom {kind} {name_of(found)}, and only {algorithm}'s default is "
            f"imported. {RETRAIN}"
        )


def _require_supported(model: dict[str, Any], observations: Space, algorithm: str) -> spaces.Box:
    found = [f"{what} ({key})" for key, what in _UNSUPPORTED.items() if model.get(key)]
    if algorithm == "DQN" and model.get("use_lstm"):
        found.append("an LSTM (use_lstm)")
    if model.get("num_atoms", 1) != 1:
        found.append(f"a distributional head (num_atoms={name_of(model['num_atoms'])})")
    if len(observations.shape or ()) > 1:
        found.append(f"a convolutional encoder (a CNN over images of shape {observations.shape})")
    if found:
        raise IncompatibleError(
            f"It has {' and '.join(found)}, and only plain dense networks are imported, with an "
            f"LSTM if they are PPO's, APPO's or IMPALA's. {RETRAIN}"
        )
    if not (isinstance(observations, spaces.Box) and observations.shape):
        raise ValueError("a default module cannot read its observation space")
    return observations


def _activation(model: dict[str, Any], key: str, default: str) -> str:
    given = model.get(key, default)
    if isinstance(given, Stub) and given.is_from("torch.nn", "Tanh", "ReLU", "ELU", "SiLU"):
        given = given.name if given.args is None else given
    name = "linear" if given is None else given.lower() if isinstance(given, str) else ""
    if name not in ACTIVATIONS:
        raise IncompatibleError(
            f"Its {key} is {name_of(given)}, and Rondo has only {', '.join(ACTIVATIONS)}. {RETRAIN}"
        )
    return name


def _epsilon(given: Any) -> float | list[list[float]]:
    if isinstance(given, list | tuple):
        return [[int(step), float(value)] for step, value in given]
    return float(given)


def _output_rows(actions: Space) -> tuple[list[int], list[int], list[int]]:
    """The rows of RLlib's last layer that give logits, means and log deviations. It keeps each
    leaf's rows together, where Rondo groups them by those kinds."""
    logits: list[int] = []
    means: list[int] = []
    deviations: list[int] = []
    for leaf in leaves(space_tree(actions)):
        start = len(logits) + len(means) + len(deviations)
        if isinstance(leaf, spaces.Box) and leaf.dtype.kind == "f" and len(leaf.shape) == 1:
            middle = start + leaf.shape[0]
            means += range(start, middle)
            deviations += range(middle, middle + leaf.shape[0])
        elif isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete) and len(leaf.shape or ()) < 2:
            logits += range(start, start + int(choices_of(leaf)[0].sum()))
        else:
            raise IncompatibleError(
                f"It acts in {leaf}. Only Discrete, MultiDiscrete and Boxes of floats with one "
                f"axis are imported. {RETRAIN}"
            )
    return logits, means, deviations


class _Weights:
    """A module's saved arrays. Each can be taken once, so that an unused one is noticed."""

    def __init__(self, state: dict[Any, Any], file_size: int) -> None:
        self._left = {
            name: value
            for name, value in state.items()
            if not (name.startswith(_TARGETS) or name.endswith(_CLIP))
        }
        self._bytes_left = file_size

    def take(self, name: str, shape: tuple[int, ...] | None = None) -> Array:
        array = as_array(self._left.pop(name))
        self._bytes_left -= array.nbytes
        if self._bytes_left < 0:
            raise ValueError("its layers hold more numbers than the file does")
        if array.dtype != np.float32 or shape not in (None, array.shape):
            raise ValueError(f"{name} is {array.dtype}{array.shape}, which does not fit")
        if not np.isfinite(array).all():
            raise ValueError(f"{name} holds NaN or infinity; try an earlier checkpoint")
        return array

    def _layers(self, part: str) -> list[Layer]:
        pattern = re.compile(rf"{re.escape(part)}\.net\.mlp\.([0-9]+)\.weight")
        numbers = sorted(int(found[1]) for name in self._left if (found := pattern.fullmatch(name)))
        prefixes = [f"{part}.net.mlp.{number}" for number in numbers]
        return [(self.take(f"{prefix}.weight"), self.take(f"{prefix}.bias")) for prefix in prefixes]

    def lstm(self, encoder: str, inputs: int, cells: int) -> dict[str, Array]:
        """The weights of an encoder's LSTM, under torch's names."""
        columns = {"weight_ih": [inputs], "weight_hh": [cells], "bias_ih": [], "bias_hh": []}
        return {
            f"{name}_l0": self.take(f"{encoder}.lstm.{name}_l0", (4 * cells, *width))
            for name, width in columns.items()
        }

    def parts(self, names: dict[str, str]) -> dict[str, list[Layer]]:
        """The dense layers of each part. `names` goes from Rondo's name for it to RLlib's."""
        parts = {ours: self._layers(theirs) for ours, theirs in names.items()}
        if missing := [names[ours] for ours, layers in parts.items() if not layers]:
            raise ValueError(f"it has no weights for {missing[0]}")
        return parts

    def _has(self, part: str) -> bool:
        return any(name.startswith(f"{part}.") for name in self._left)

    def ppo_names(self) -> dict[str, str]:
        encoders = {"encoder": "encoder.actor_encoder", "value_encoder": "encoder.critic_encoder"}
        if self._has("encoder.encoder"):
            encoders = {"encoder": "encoder.encoder"}
        return encoders | {"policy_head": "pi", "value_head": "vf"}

    def dqn_names(self) -> dict[str, str]:
        dueling = {"value_head": "vf"} if self._has("vf") else {}
        return {"encoder": "encoder", "policy_head": "af", **dueling}

    def require_all_taken(self) -> None:
        if self._left:
            raise IncompatibleError(
                f"It has the weight {name_of(next(iter(self._left)))}, for which a default "
                f"network has no place. {RETRAIN}"
            )


def _require_fit(
    parts: dict[str, list[Layer]], inputs: int, outputs: int, shape: dict[str, Any]
) -> None:
    """Check the layers' shapes before a network is built, so that none is larger than its file."""
    encoder = [inputs, *shape["fcnet_hiddens"]]
    head = [shape.get("lstm_cell_size", encoder[-1]), *shape["head_fcnet_hiddens"]]
    widths = {"policy_head": [*head, outputs], "value_head": [*head, 1]}
    for part, layers in parts.items():
        sizes = widths.get(part, encoder)
        wanted = [((after, before), (after,)) for before, after in pairwise(sizes)]
        if [(matrix.shape, bias.shape) for matrix, bias in layers] != wanted:
            raise ValueError(f"the layers of its {part} do not have the widths {sizes}")
