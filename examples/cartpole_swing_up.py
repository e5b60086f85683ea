"""Swing a pole up on a cart with iLQR, and then fly the plan on a heavier pole by its feedback."""

import math
from collections import namedtuple

import matplotlib.pyplot as plt
import numpy as np

from fastrl.control import ILQR

DT, STEPS, MOST_FORCE, GRAVITY = 0.02, 200, 8.0, 9.81
Plant = namedtuple("Plant", "cart_mass pole_mass length")


def dynamics(x, u, plant):
    """x is the cart's place and speed, and the pole's angle from upright and its rate."""
    sin, cos = math.sin(x[2]), math.cos(x[2])
    push = u[0] + plant.pole_mass * sin * (plant.length * x[3] ** 2 - GRAVITY * cos)
    acceleration = push / (plant.cart_mass + plant.pole_mass * sin**2)
    speed = x[1] + DT * acceleration
    rate = x[3] + DT * (GRAVITY * sin - acceleration * cos) / plant.length
    return x[0] + DT * speed, speed, x[2] + DT * rate, rate


def cost(x, u):
    return DT * (x[0] ** 2 + 0.1 * x[1] ** 2 + 2 * x[2] ** 2 + 0.1 * x[3] ** 2 + 0.2 * u[0] ** 2)


def final_cost(x):
    return 100 * (x[0] ** 2 + x[1] ** 2 + x[2] ** 2 + x[3] ** 2)


def follow(plan, plant, feedback):
    states = [plan.states[0]]
    for goal, u, gain in zip(plan.states, plan.controls, feedback * plan.gain, strict=False):
        force = np.clip(u - gain @ (states[-1] - goal), -MOST_FORCE, MOST_FORCE)
        states.append(np.array(dynamics(states[-1], force, plant)))
    return np.array(states)


model = Plant(cart_mass=1.0, pole_mass=0.2, length=0.5)
planner = ILQR(dynamics, cost, final_cost, u_min=-MOST_FORCE, u_max=MOST_FORCE, params=model)
plan = planner.solve([0, 0, math.pi, 0], np.zeros(STEPS))
heavier = model._replace(pole_mass=0.24)
closed, blind = follow(plan, heavier, feedback=1), follow(plan, heavier, feedback=0)
print(
    f"The cost fell from {plan.history[0]:.0f} to {plan.cost:.2f} in {plan.iterations} iterations."
)
print(f"A 20% heavier pole ends {abs(closed[-1, 2]):.3f} rad from upright with the feedback,")
print(f"and {abs(blind[-1, 2]):.3f} rad without it.")

figure, axes = plt.subplots(2, 2, figsize=(10, 6), layout="constrained")
(poses, angles), (forces, costs) = axes
times = DT * np.arange(STEPS + 1)
for t in range(0, STEPS + 1, 3):
    place, _, angle, _ = plan.states[t]
    tip = place + model.length * math.sin(angle), model.length * math.cos(angle)
    poses.plot([place, tip[0]], [0, tip[1]], "o-", ms=4, markevery=[1], c=plt.cm.viridis(t / STEPS))
poses.set(title="The plan, from dark to light", xlabel="m", ylabel="m", aspect="equal")
angles.plot(times, plan.states[:, 2], label="plan")
angles.plot(times, closed[:, 2], "--", label="heavier pole, with feedback")
angles.plot(times, blind[:, 2], ":", label="heavier pole, without")
angles.set(xlabel="time (s)", ylabel="angle from upright (rad)")
angles.set_ylim(top=8)
angles.legend(loc="upper left")
forces.stairs(plan.controls[:, 0], times, baseline=None)
forces.hlines([-MOST_FORCE, MOST_FORCE], 0, times[-1], "gray", ":")
forces.set(xlabel="time (s)", ylabel="force (N)")
costs.semilogy(plan.history)
costs.set(xlabel="iteration", ylabel="cost")
figure.savefig("cartpole_swing_up.png")
print("Wrote cartpole_swing_up.png")
