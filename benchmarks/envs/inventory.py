"""An env in a business's own numbers: stock in units, and profit in dollars."""

from typing import Any

import gymnasium
import numpy as np

MEAN_DEMAND = np.array([40.0, 120.0, 300.0])  # A day's, for each of three products.
LEAD_DAYS = np.array([2, 3, 4])
PRICES = np.array([50.0, 20.0, 8.0])
DAYS, LARGEST_ORDER = 60, 3 * MEAN_DEMAND
_WEEK = np.array([0.88] * 5 + [1.3] * 2)  # Demand is higher at the weekend.
_SHAPE = 6  # Of the demand's gamma distribution.


class Inventory(gymnasium.Env):
    """Each day, order three products, which arrive after their lead times.

    A unit costs 60% of its price, and 3% for each night in stock. Demand that finds no stock is
    lost, at a penalty of 20%. The observation is the stock, the next three days' deliveries of
    each product, the day of the week, and the days left.
    """

    observation_space = gymnasium.spaces.Box(0, 1e5, (14,))
    action_space = gymnasium.spaces.Box(0, LARGEST_ORDER.astype(np.float32))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        scales = np.outer(np.resize(_WEEK, DAYS), MEAN_DEMAND) / _SHAPE
        self._demand = self.np_random.gamma(_SHAPE, scales).round()
        self._day, self._stock = 0, 2 * MEAN_DEMAND
        # By day, what arrives that morning. The first days' deliveries were ordered beforehand.
        days = np.arange(DAYS + 5)[:, None]
        self._deliveries = MEAN_DEMAND * (days < LEAD_DAYS)
        return self._observe(), {}

    def step(self, action: np.ndarray) -> Any:
        order, demand = np.clip(action, 0, LARGEST_ORDER).round(), self._demand[self._day]
        self._deliveries[self._day + LEAD_DAYS, [0, 1, 2]] += order
        sold = np.minimum(demand, self._stock)
        unsold = self._stock - sold
        profit = PRICES @ (sold - 0.6 * order - 0.03 * unsold - 0.2 * (demand - sold))
        self._day += 1
        self._stock = unsold + self._deliveries[self._day]
        return self._observe(), float(profit), self._day == DAYS, False, {}

    def _observe(self) -> np.ndarray:
        coming = self._deliveries[self._day + 1 : self._day + 4].T.ravel()
        calendar = self._day % 7, DAYS - self._day
        return np.concatenate([self._stock, coming, calendar], dtype=np.float32)


def base_stock(obs: np.ndarray) -> np.ndarray:
    """The classic rule: top up to the lead time's demand, plus 1.5 deviations of it."""
    days = LEAD_DAYS + 1
    target = MEAN_DEMAND * (days + 1.5 * np.sqrt(days / _SHAPE))
    position = obs[:3] + obs[3:12].reshape(3, 3).sum(axis=1)
    arrives_in_time = obs[-1] > LEAD_DAYS
    return (np.clip(target - position, 0, LARGEST_ORDER) * arrives_in_time).astype(np.float32)
