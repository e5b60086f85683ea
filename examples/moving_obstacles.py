"""Steer a robot through people who cross its path, with iLQR as a receding-horizon controller."""

import math
import time

import matplotlib.pyplot as plt
import numpy as np

from fastrl.control import ILQR

DT, HORIZON, STEPS, GOAL = 0.1, 30, 100, (8.0, 0.0)
RADIUS, MARGIN = 0.5, 0.05  # m. The margin is for the robot's slips.
STARTS = np.array([[2.0, -1.6], [4.2, 2.4], [9.5, 0.15]])
VELOCITIES = np.array([[0.0, 1.0], [0.0, -0.75], [-0.6, 0.0]])


def dynamics(x, u):
    """x is the place and the heading, which wraps. u is the speed and the rate of turn."""
    heading = (x[2] + DT * u[1] + math.pi) % math.tau - math.pi
    return x[0] + DT * u[0] * math.cos(x[2]), x[1] + DT * u[0] * math.sin(x[2]), heading


def cost(x, u):
    return DT * (math.hypot(math.hypot(x[0] - GOAL[0], x[1] - GOAL[1]), 0.3) + 0.2 * u @ u)


def constraints(x, u, t, people):
    """Positive where the robot is too near to where someone will be at step t."""
    east = x[0] - people.places[:, 0] - DT * t * people.velocities[:, 0]
    north = x[1] - people.places[:, 1] - DT * t * people.velocities[:, 1]
    return (RADIUS + MARGIN) ** 2 - east**2 - north**2


planner = ILQR(dynamics, cost, constraints=constraints, angles=[2], u_min=[0, -2], u_max=[1.2, 2])
rng, x = np.random.default_rng(0), np.zeros(3)
places = STARTS + DT * np.arange(STEPS)[:, None, None] * VELOCITIES
plan = planner.solve(x, np.zeros((HORIZON, 2)), params={"places": STARTS, "velocities": VELOCITIES})
plans, seconds = [], []
for now in places:
    started = time.perf_counter()
    people = {"places": now, "velocities": VELOCITIES}
    plan = planner.solve(x, plan.shifted(), params=people, max_seconds=DT / 2)
    seconds.append(time.perf_counter() - started)
    plans.append(plan)
    x = dynamics(x, plan.controls[0] * rng.normal(1, 0.03, 2))

path = np.array([plan.states[0, :2] for plan in plans])
distances = np.linalg.norm(path[:, None] - places, axis=-1)
print(f"The robot ends {math.dist(path[-1], GOAL):.2f} m from its goal.")
print(f"It keeps {distances.min():.3f} m from everyone, and must keep {RADIUS} m.")
late = sum(not plan.converged for plan in plans)
print(f"A plan takes {1e3 * np.median(seconds):.1f} ms, and {late} of {STEPS} ran out of time.")

figure, axes = plt.subplots(len(STARTS), sharex=True, figsize=(8, 9), layout="constrained")
for axis, step in zip(axes, np.sort(distances.argmin(0)), strict=True):
    axis.plot(*path[: step + 1].T, label="path so far")
    axis.plot(*plans[step].states[:, :2].T, ".", ms=3, label="plan")
    axis.plot(*GOAL, "k*")
    for place, velocity in zip(places[step], VELOCITIES, strict=True):
        axis.add_patch(plt.Circle(place, RADIUS, color="tab:red", alpha=0.3))
        axis.arrow(*place, *velocity, width=0.02, color="tab:red")
    axis.set(title=f"{DT * step:.1f} s", ylabel="m", ylim=(-2, 2), aspect="equal")
axes[0].legend(loc="upper right")
axes[-1].set_xlabel("m")
figure.savefig("moving_obstacles.png")
print("Wrote moving_obstacles.png")
