"""A model of the policy that made a log: a categorical or a Gaussian for each part."""

from functools import partial

import numpy as np
from scipy.special import log_softmax  # type: ignore[import-untyped]

from rondo.estimation.regression import BATCH, Inputs, Regressor, rows_to_fit
from rondo.maths.constants import HALF_LOG_2PI, MASKED_LOGIT
from rondo.maths.trees import Array, take
from rondo.offline.log import Log

_STEPS, _CHECKS, _CHECKED_ROWS = 1000, 25, 4096
_LOG_STD_RANGE = -5.0, 2.0


class Behaviour:
    """The behaviour policy, fitted to the episodes `fitted`, with early stopping on `held_out`."""

    def __init__(
        self,
        log: Log,
        inputs: Inputs,
        fitted: Array,
        held_out: Array,
        generator: np.random.Generator,
    ) -> None:
        self._log, self._inputs, layout = log, inputs, inputs.layout
        self._options, self._cuts = layout.num_logits, np.cumsum(layout.choice_sizes)
        rows = rows_to_fit(log, fitted, generator)
        states, actions = inputs.states(rows), inputs.actions(take(log.actions, rows))
        checked = generator.permutation(rows_to_fit(log, held_out, generator))[:_CHECKED_ROWS]
        logged = inputs.actions(take(log.actions, checked))
        self._network = Regressor(
            states.shape[1], layout.width + layout.num_values, _STEPS, generator
        )
        best, least, best_step = self._network.weights.copy(), np.inf, 0
        for step in range(_STEPS + 1):
            if step % (_STEPS // _CHECKS) == 0:
                if (loss := -self.log_probs(self.at(checked), logged).mean()) < least:
                    best, least, best_step = self._network.weights.copy(), loss, step
                elif step > best_step + _STEPS // 5:
                    break
            picks = generator.integers(len(rows), size=BATCH)
            self._network.step(
                states[picks], partial(self._loss_gradient, rows[picks], actions[picks])
            )
        self._network.weights[:] = best

    def _parts(self, rows: Array, outputs: Array) -> tuple[Array, Array, Array]:
        logits, rest = outputs[:, : self._options], outputs[:, self._options :]
        if self._log.masks is not None:
            logits = np.where(self._log.masks[rows], logits, MASKED_LOGIT)
        by_choice = [log_softmax(part, 1) for part in np.split(logits, self._cuts, axis=1)[:-1]]
        mean, log_std = np.split(rest, 2, axis=1)
        return np.hstack([logits[:, :0], *by_choice]), mean, log_std.clip(*_LOG_STD_RANGE)

    def _loss_gradient(self, rows: Array, actions: Array, outputs: Array) -> Array:
        log_probs, mean, log_std = self._parts(rows, outputs)
        z = (actions[:, self._options :] - mean) * np.exp(-log_std)
        # The likelihood's gradient, times the deviation for the mean, so that it stays bounded.
        by_log_std = np.maximum(1 - z**2, -10) * ((log_std > _LOG_STD_RANGE[0]) | (z**2 > 1))
        return np.hstack(
            [np.exp(log_probs) - actions[:, : self._options], -z.clip(-5, 5), by_log_std]
        )

    def at(self, rows: Array) -> tuple[Array, Array, Array]:
        """The options' log-probabilities, and the values' means and log deviations."""
        return self._parts(rows, self._network(self._inputs.states(rows)))

    def log_probs(self, parts: tuple[Array, Array, Array], actions: Array) -> Array:
        """The log-likelihood of actions as `Inputs` encodes them, in the log's own units."""
        log_probs, mean, log_std = parts
        chosen = (log_probs.clip(-30) * actions[:, : self._options]).sum(1)
        total: Array = chosen + self.log_density(actions, mean, log_std)
        return total

    def log_density(self, actions: Array, mean: Array, log_std: Array) -> Array:
        """The Gaussian log-density of the actions' continuous parts, in the log's own units."""
        z = (actions[:, self._options :] - mean) * np.exp(-log_std)
        units = np.log(self._inputs.action_deviations)
        density: Array = (-0.5 * z**2 - log_std - HALF_LOG_2PI - units).sum(1)
        return density

    def is_unsupported(self, parts: tuple[Array, Array, Array], actions: Array) -> Array:
        """Whether each action is outside the behaviour's support: it has an option with under 1/50
        of the uniform probability, or a value over three standard deviations from the mean."""
        log_probs, mean, log_std = parts
        sizes = self._inputs.layout.choice_sizes
        shares = np.repeat(1 / sizes, sizes)
        is_rare = (actions[:, : self._options] > 0) & (log_probs < np.log(shares / 50))
        is_far = abs(actions[:, self._options :] - mean) > 3 * np.exp(log_std)
        unsupported: Array = np.hstack([is_rare, is_far]).sum(1) > 0
        return unsupported
