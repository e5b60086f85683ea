"""Learn a controller from a log alone, and compare it with the one that wrote the log.

The plant is an oven whose element heats up before the chamber does. Its log comes from a crude
proportional controller, which overshoots and is disturbed by hand. The learner sees only the log,
in kelvins and watts. The simulation stands in for the real oven, before and after.
"""

import argparse
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fastrl.deep import TD3
from fastrl.envs import Box, Environment

Array = NDArray[np.float64]
ROOM, MOST_POWER, SECONDS = 293, 3000, 10


def run(controller: Callable[[Array], Array], ovens: int, seed: int) -> list[Array]:
    """Ten minutes of each oven: obs, power, reward and next_obs, with a row for each step."""
    rng = np.random.default_rng(seed)
    chamber, setpoint = rng.uniform(ROOM, 450, ovens), rng.uniform(380, 480, ovens)
    obs, steps = np.c_[chamber, chamber, setpoint], []
    for _ in range(600 // SECONDS):
        (element, chamber, _), power = obs.T, controller(obs).ravel()
        inflow, loss = 12 * (element - chamber), 7 * (chamber - ROOM)
        rates = np.c_[(power - inflow) / 600, (inflow - loss) / 900, np.zeros(ovens)]
        next_obs = obs + SECONDS * rates
        steps.append((obs, power, -abs(next_obs[:, 1] - setpoint), next_obs))
        obs = next_obs
    return [np.concatenate(np.stack(column, axis=1)) for column in zip(*steps, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--updates", type=int, default=20_000)
    updates, rng = parser.parse_args().updates, np.random.default_rng(0)

    def proportional(obs: Array, disturbance: float = 0) -> Array:
        power = 1000 + 60 * (obs[:, 2] - obs[:, 1]) + rng.normal(0, disturbance, len(obs))
        return power.clip(0, MOST_POWER)

    log = run(lambda obs: proportional(obs, disturbance=600), ovens=300, seed=0)
    spaces = Environment(Box(0, np.inf, 3), Box(0, MOST_POWER))
    agent = TD3(spaces, discount=0.95, hidden=(64, 64), seed=0).add_log(*log)
    for _ in range(updates):
        agent.update()

    print(f"In the log: {-log[2].mean():.1f} K from the setpoint, on average")
    for name, controller in ("Its controller, undisturbed", proportional), ("TD3", agent.export()):
        print(f"{name}: {-run(controller, ovens=300, seed=1)[2].mean():.1f} K")


if __name__ == "__main__":
    main()
