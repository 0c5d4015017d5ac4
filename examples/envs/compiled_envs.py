"""Three envs as `rondo.CompiledEnv`s: CartPole, Pendulum, and an inventory.

Each follows its Python twin step for step: Gymnasium's CartPole-v1 and Pendulum-v1, and
benchmarks/envs/inventory.py. Only the random numbers differ.
"""

import argparse
import math
import time

import numpy as np
from gymnasium.spaces import Box, Discrete

import rondo

TRACK, TILT = 2.4, 12 * 2 * math.pi / 360  # How far the cart and the pole may go.


class CartPole(rondo.CompiledEnv):
    """Push a cart left or right, so that the pole on it stays up. The state is the observation."""

    _high = np.array([2 * TRACK, np.inf, 2 * TILT, np.inf], np.float32)
    observation_space, action_space = Box(-_high, _high), Discrete(2)
    state_size, max_episode_steps = 4, 500

    def __init__(self, gravity=9.8, cart_mass=1.0, pole_mass=0.1, half_length=0.5, force=10.0):
        super().__init__(params=[gravity, cart_mass, pole_mass, half_length, force])

    @staticmethod
    def start(state, params, rng, obs):
        for i in range(4):
            obs[i] = state[i] = rng.uniform(-0.05, 0.05)

    @staticmethod
    def advance(state, params, action, rng, obs):
        gravity, cart_mass, pole_mass, half_length, force = params
        place, speed, angle, spin = state
        mass, moment = cart_mass + pole_mass, pole_mass * half_length
        cos, sin = math.cos(angle), math.sin(angle)
        push = ((force if action == 1 else -force) + moment * spin**2 * sin) / mass
        turn = (gravity * sin - cos * push) / (half_length * (4 / 3 - pole_mass * cos**2 / mass))
        obs[0] = state[0] = place + 0.02 * speed
        obs[1] = state[1] = speed + 0.02 * (push - moment * turn * cos / mass)
        obs[2] = state[2] = angle + 0.02 * spin
        obs[3] = state[3] = spin + 0.02 * turn
        return 1.0, abs(state[0]) > TRACK or abs(state[2]) > TILT


def look_at_pendulum(state, obs):
    """A helper. Rondo compiles it with the functions that call it."""
    obs[0], obs[1], obs[2] = math.cos(state[0]), math.sin(state[0]), state[1]


class Pendulum(rondo.CompiledEnv):
    """Swing a pendulum up and hold it there. The state is its angle and its angular velocity."""

    _high = np.array([1, 1, 8], np.float32)
    observation_space, action_space = Box(-_high, _high), Box(-2, 2, (1,))
    state_size, max_episode_steps = 2, 200

    def __init__(self, g=10.0):
        super().__init__(params=[g])

    @staticmethod
    def start(state, params, rng, obs):
        state[0], state[1] = rng.uniform(-math.pi, math.pi), rng.uniform(-1, 1)
        look_at_pendulum(state, obs)

    @staticmethod
    def advance(state, params, action, rng, obs):
        angle, spin = state
        torque = min(max(action[0], -2.0), 2.0)
        off_upright = (angle + math.pi) % (2 * math.pi) - math.pi
        cost = off_upright**2 + 0.1 * spin**2 + 0.001 * torque**2
        spin += 0.05 * (1.5 * params[0] * math.sin(angle) + 3 * torque)
        state[1] = min(max(spin, -8.0), 8.0)
        state[0] = angle + 0.05 * state[1]
        look_at_pendulum(state, obs)
        return -cost, False


MEAN_DEMAND, LEAD_DAYS, PRICES = (40.0, 120.0, 300.0), (2, 3, 4), (50.0, 20.0, 8.0)
DAYS, SHAPE = 60, 6  # SHAPE is that of the demand's gamma distribution.
# Places in the inventory's state. A product has four numbers at COMING: its next days' deliveries.
DAY, STOCK, DEMAND, COMING = 0, 1, 4, 7


def look_at_inventory(state, obs):
    for product in range(3):
        obs[product] = state[STOCK + product]
        for ahead in range(3):
            obs[3 + 3 * product + ahead] = state[COMING + 4 * product + ahead]
    obs[12], obs[13] = state[DAY] % 7, DAYS - state[DAY]


def gamma(rng, scale):
    """With a whole number as its shape, it is a sum of that many exponentials."""
    product = 1.0
    for _ in range(SHAPE):
        product *= 1 - rng.random()
    return -scale * math.log(product)


class Inventory(rondo.CompiledEnv):
    """Each day, order three products, which arrive after their lead times.

    A unit costs 60% of its price, and 3% for each night in stock. Demand that finds no stock is
    lost, at a penalty of 20%.
    """

    observation_space = Box(0, 1e5, (14,))
    action_space = Box(0, 3 * np.array(MEAN_DEMAND, np.float32))
    state_size = COMING + 3 * 4

    @staticmethod
    def start(state, params, rng, obs):
        for product in range(3):
            state[STOCK + product] = 2 * MEAN_DEMAND[product]
            for ahead in range(LEAD_DAYS[product] - 1):
                state[COMING + 4 * product + ahead] = MEAN_DEMAND[product]
        look_at_inventory(state, obs)

    @staticmethod
    def advance(state, params, action, rng, obs):
        busy = 1.3 if state[DAY] % 7 >= 5 else 0.88  # Demand is higher at the weekend.
        profit = 0.0
        for product in range(3):
            mean, coming = MEAN_DEMAND[product], COMING + 4 * product
            order = np.rint(min(max(action[product], 0.0), 3 * mean))
            demand = state[DEMAND + product] = np.rint(gamma(rng, busy * mean / SHAPE))
            sold = min(demand, state[STOCK + product])
            unsold = state[STOCK + product] - sold
            profit += PRICES[product] * (sold - 0.6 * order - 0.03 * unsold - 0.2 * (demand - sold))
            state[coming + LEAD_DAYS[product] - 1] += order
            state[STOCK + product] = unsold + state[coming]
            for ahead in range(4):
                state[coming + ahead] = state[coming + ahead + 1] if ahead < 3 else 0.0
        state[DAY] += 1
        look_at_inventory(state, obs)
        return profit, state[DAY] == DAYS


def main():
    envs = {env.__name__: env for env in (CartPole, Pendulum, Inventory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env", nargs="?", choices=envs, default="CartPole")
    parser.add_argument("--steps", type=int, default=100_000)
    arguments = parser.parse_args()

    with rondo.PPOConfig().environment(envs[arguments.env]).debugging(seed=0).build() as algo:
        result, began = algo.train(), time.perf_counter()
        before = result["num_env_steps_sampled_lifetime"]
        while (result := algo.train())["num_env_steps_sampled_lifetime"] < arguments.steps:
            pass
        pace = (result["num_env_steps_sampled_lifetime"] - before) / (time.perf_counter() - began)
        runners = result["env_runners"]
        print(f"Path {runners['sampling_path']}, {pace:,.0f} steps a second, ", end="")
        print(f"mean return {runners['episode_return_mean']:.0f}")


if __name__ == "__main__":
    main()
