"""Torch versions of the built-in connectors, so that they can be traced into a graph.

Each export is checked against the policy itself, which catches any that differs from its original.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rondo import connectors
from rondo.connectors.base import map_features
from rondo.connectors.flatten import OneHotLeaf
from rondo.connectors.images import LUMA, ImagePlan
from rondo.maths.trees import Tree, leaves, map_tree


@dataclass
class Extras:
    """What connectors read from their `Context`, as tensors."""

    rewards: Any = None
    previous_actions: Any = None
    agents: Any = None
    memory: dict[str, Tensor] = field(default_factory=dict)


def constant(values: Any) -> Tensor:
    """A tensor that the graph holds as a constant."""
    return torch.tensor(np.asarray(values))


def as_dtype(values: Tensor, dtype: Any) -> Tensor:
    """The values in torch's counterpart of a NumPy dtype."""
    return values.to(torch.from_numpy(np.zeros(0, dtype)).dtype)


def one_hot(columns: Tensor, width: int) -> Tensor:
    """A 1 at each of a row's `columns`."""
    return (columns.unsqueeze(2) == torch.arange(width)).float().sum(1)


def _flat(rows: Tensor) -> Tensor:
    return rows.unsqueeze(-1).flatten(1)


def _encode(rows: Tensor, leaf: OneHotLeaf | None) -> Tensor:
    if leaf is None:
        return rows
    return one_hot(_flat(rows).long() + constant(leaf.offsets), leaf.width)


def _one_hot(connector: Any, batch: Tree, extras: Extras) -> Tree:
    return map_features(_encode, batch, connector.one_hots)


def _flatten(connector: Any, batch: Tree, extras: Extras) -> Tree:
    parts = leaves(batch)
    flat = [_flat(_encode(parts[index], leaf)).float() for index, leaf in connector.vectors]
    return connector.arrange(
        [parts[index] for index in connector.images], torch.cat(flat, 1) if flat else None
    )


def _drop(connector: Any, batch: Tree, extras: Extras) -> Tree:
    return connector(batch, None)


def _single_precision(connector: Any, batch: Tree, extras: Extras) -> Tree:
    return map_tree(lambda rows: rows.float() if rows.is_floating_point() else rows, batch)


def _filter(connector: Any, batch: Tree, extras: Extras) -> Tree:
    def standardise(rows: Tensor, part: Any) -> Tensor:
        if part is None:
            return rows
        rows = rows.double() - constant(part.mean) if connector.de_mean_to_zero else rows.double()
        rows = rows * constant(part.scale) if connector.de_std_to_one else rows
        return rows.float().clamp(-connector.limit, connector.limit)

    return map_features(standardise, batch, connector.tree)


def _filter_per_agent(connector: Any, batch: Tree, extras: Extras) -> Tree:
    agents = extras.agents.reshape(-1, *[1] * (batch.ndim - 1))
    filtered = _filter(connector.filters[0], batch, extras)
    for place, other in enumerate(connector.filters[1:], 1):
        filtered = torch.where(agents == place, _filter(other, batch, extras), filtered)
    return filtered


def _clip(connector: Any, batch: Tree, extras: Extras) -> Tree:
    return map_features(
        lambda x: x.clamp(connector.low, connector.high) if x.is_floating_point() else x, batch
    )


def _stack(connector: Any, batch: Tree, extras: Extras) -> Tree:
    def stack(rows: Tensor, number: int) -> Tensor:
        shape, axis = connector.frames[number]
        rows = rows.reshape(-1, *shape)
        if not connector.lookback:
            return rows
        stacked = torch.cat([extras.memory[str(number)], rows], axis)
        frame = shape[axis - 1]
        extras.memory[str(number)] = stacked.narrow(axis, frame, frame * connector.lookback)
        return stacked

    return map_features(stack, _one_hot(connector.one_hot, batch, extras), connector.numbers)


def _append(connector: Any, batch: Tree, extra: Tensor) -> Tree:
    if connector.is_vector:
        return torch.cat([batch.float(), extra], 1)
    return connector.beside(batch, extra)


def _previous(connector: Any, batch: Tree, extras: Extras) -> Tree:
    parts = [extras.previous_actions] if connector.actions else []
    parts += [extras.rewards.unsqueeze(1)] if connector.rewards else []
    return _append(connector, batch, torch.cat(parts, 1))


def _agent(connector: Any, batch: Tree, extras: Extras) -> Tree:
    return _append(connector, batch, one_hot(extras.agents.unsqueeze(1), len(connector.agent_ids)))


def _images(connector: Any, batch: Tree, extras: Extras) -> Tree:
    def prepare(rows: Tensor, plan: ImagePlan | None) -> Tensor:
        if plan is None:
            return rows
        planes = rows.reshape(-1, *plan.shape).float()
        planes = planes if plan.channels_first else planes.permute(0, 3, 1, 2)
        if plan.greys:
            planes = (planes * constant(LUMA).reshape(3, 1, 1)).sum(1, keepdim=True)
        images = (constant(plan.left) @ planes @ constant(plan.right)).permute(0, 2, 3, 1)
        return images.round().to(torch.uint8) if plan.dtype is np.uint8 else images * plan.factor

    return map_features(prepare, batch, connector.plans)


def _fit_actions(connector: Any, batch: Tree, extras: Extras) -> Tree:
    def fit(box: Any, values: Tensor) -> Tensor:
        if box is None:
            return values
        values = constant(box.centre) + constant(box.radius) * values.double()
        values = values.round() if box.rounds else values
        return as_dtype(values.maximum(constant(box.low)).minimum(constant(box.high)), box.dtype)

    return map_tree(fit, connector.fits, batch)


TWINS: dict[type, Callable[[Any, Tree, Extras], Tree]] = {
    connectors.AgentIdOneHot: _agent,
    connectors.ClipActions: _fit_actions,
    connectors.ClipObservations: _clip,
    connectors.DropEntries: _drop,
    connectors.FlattenObservations: _flatten,
    connectors.FrameStacking: _stack,
    connectors.ImagePreprocessing: _images,
    connectors.MeanStdFilter: _filter,
    connectors.OneHot: _one_hot,
    connectors.PerAgentMeanStdFilter: _filter_per_agent,
    connectors.PrevActionsPrevRewards: _previous,
    connectors.SinglePrecision: _single_precision,
    connectors.UnsquashActions: _fit_actions,
}
