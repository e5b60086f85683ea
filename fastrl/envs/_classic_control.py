"""The classic control tasks, with the constants, rewards and time limits of Gymnasium."""

import math
from typing import Any

import numpy as np

from fastrl._numba import inlined
from fastrl.envs._from_functions import FunctionEnvironment, from_functions
from fastrl.envs._spaces import Box

_inline = inlined(error_model="numpy")  # A division needs no check for zero.
_SIN = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(1, 6))
_COS = tuple((-1) ** k / math.factorial(2 * k) for k in range(1, 6))


@_inline
def _clip(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@_inline
def _wrap(angle: float) -> float:
    """The same direction, from -pi to pi."""
    return angle - math.tau * np.rint(angle / math.tau)


@_inline
def _quartic(c: Any, x: float) -> float:
    """The polynomial with coefficients `c`, in Estrin's order, whose steps overlap."""
    return c[0] + c[1] * x + x * x * (c[2] + c[3] * x + c[4] * (x * x))


@_inline
def _sin_cos(angle: float) -> tuple[float, float]:
    """Near 0, six terms of each series are exact to rounding, and far cheaper than two calls."""
    if not abs(angle) < 0.25:
        return math.sin(angle), math.cos(angle)
    square = angle * angle
    return angle + angle * square * _quartic(_SIN, square), 1 + square * _quartic(_COS, square)


_TRACK_END, _FALLEN = 2.4, math.radians(12)


def _cart_pole_reset(state: Any, rng: Any) -> None:
    for i in range(4):
        state[i] = rng.uniform(-0.05, 0.05)


def _cart_pole_step(state: Any, action: int, rng: Any, params: Any) -> tuple[float, bool]:
    x, speed, angle, spin = state[0], state[1], state[2], state[3]
    sin, cos = _sin_cos(angle)
    per_mass = 1 / (params.cart_mass + params.pole_mass)
    arm = params.pole_mass * params.half_length * per_mass
    push, lever = (2 * action - 1) * params.force * per_mass + arm * spin * spin * sin, arm * cos
    turn = (params.gravity * sin - cos * push) / (4 / 3 * params.half_length - lever * cos)

    state[0] = x + params.dt * speed
    state[1] = speed + params.dt * (push - lever * turn)
    state[2] = angle + params.dt * spin
    state[3] = spin + params.dt * turn
    return 1.0, abs(state[0]) > _TRACK_END or abs(state[2]) > _FALLEN


def cart_pole() -> FunctionEnvironment:
    """Balance a pole by pushing its cart left or right (Barto, Sutton and Anderson, 1983)."""
    high = np.array([2 * _TRACK_END, np.inf, 2 * _FALLEN, np.inf])
    masses = {"cart_mass": 1.0, "pole_mass": 0.1}
    return from_functions(
        _cart_pole_reset,
        _cart_pole_step,
        observations=Box(-high, high),
        actions=2,
        params={"gravity": 9.8, **masses, "half_length": 0.5, "force": 10.0, "dt": 0.02},
        time_limit=500,
    )


_WALL, _GOAL, _ROAD_END, _TOP_SPEED = -1.2, 0.5, 0.6, 0.07


def _mountain_car_reset(state: Any, rng: Any) -> None:
    state[0] = rng.uniform(-0.6, -0.4)


def _mountain_car_step(state: Any, action: int, rng: Any, params: Any) -> tuple[float, bool]:
    pull = (action - 1) * params.force - params.gravity * math.cos(3 * state[0])
    speed = _clip(state[1] + pull, _TOP_SPEED)
    position = min(max(state[0] + speed, _WALL), _ROAD_END)
    state[0] = position
    state[1] = max(speed, 0.0) if position == _WALL else speed
    return -1.0, position >= _GOAL and speed >= 0


def mountain_car() -> FunctionEnvironment:
    """Rock a weak car out of a valley (Moore, 1990)."""
    return from_functions(
        _mountain_car_reset,
        _mountain_car_step,
        observations=Box([_WALL, -_TOP_SPEED], [_ROAD_END, _TOP_SPEED]),
        actions=3,
        params={"force": 0.001, "gravity": 0.0025},
        time_limit=200,
    )


_SHOULDER_SPIN, _ELBOW_SPIN = 4 * math.pi, 9 * math.pi


def _acrobot_reset(state: Any, rng: Any) -> None:
    for i in range(4):
        state[i] = rng.uniform(-0.1, 0.1)


@_inline
def _acrobot_rates(at: Any, torque: float, gravity: float) -> Any:
    """For two links of unit mass, length and inertia, with their centres of mass halfway along."""
    shoulder, elbow, shoulder_spin, elbow_spin = at
    sin, cos = math.sin(elbow), math.cos(elbow)
    inertia, coupling = 3.5 + cos, 1.25 + 0.5 * cos
    lower_weight = 0.5 * gravity * math.sin(shoulder + elbow)
    swing = sin * elbow_spin * (0.5 * elbow_spin + shoulder_spin)
    shoulder_load = 1.5 * gravity * math.sin(shoulder) + lower_weight - swing
    elbow_load = lower_weight + 0.5 * sin * shoulder_spin * shoulder_spin
    share = coupling / inertia
    elbow_turn = (torque + share * shoulder_load - elbow_load) / (1.25 - share * coupling)
    return shoulder_spin, elbow_spin, -(shoulder_load / inertia + share * elbow_turn), elbow_turn


@_inline
def _moved(at: Any, rates: Any, dt: float) -> Any:
    return (
        at[0] + dt * rates[0],
        at[1] + dt * rates[1],
        at[2] + dt * rates[2],
        at[3] + dt * rates[3],
    )


def _acrobot_step(state: Any, action: int, rng: Any, params: Any) -> tuple[float, bool]:
    start, torque, dt = (state[0], state[1], state[2], state[3]), action - 1.0, params.dt
    end, rates = start, (0.0, 0.0, 0.0, 0.0)
    for ahead, weight in (0.0, 1 / 6), (0.5, 1 / 3), (0.5, 1 / 3), (1.0, 1 / 6):  # Runge-Kutta
        rates = _acrobot_rates(_moved(start, rates, ahead * dt), torque, params.gravity)
        end = _moved(end, rates, weight * dt)

    state[0], state[1] = _wrap(end[0]), _wrap(end[1])
    state[2], state[3] = _clip(end[2], _SHOULDER_SPIN), _clip(end[3], _ELBOW_SPIN)
    raised = -math.cos(state[0]) - math.cos(state[0] + state[1]) > 1
    return 0.0 if raised else -1.0, raised


def _acrobot_observe(state: Any) -> Any:
    a, b = state[0], state[1]
    return math.cos(a), math.sin(a), math.cos(b), math.sin(b), state[2], state[3]


def acrobot() -> FunctionEnvironment:
    """Swing a double pendulum's tip up with a motor at its elbow (Sutton, 1996)."""
    high = np.array([1, 1, 1, 1, _SHOULDER_SPIN, _ELBOW_SPIN])
    return from_functions(
        _acrobot_reset,
        _acrobot_step,
        observations=Box(-high, high),
        actions=3,
        state=np.zeros(4),
        observe=_acrobot_observe,
        params={"gravity": 9.8, "dt": 0.2},
        time_limit=500,
    )


_TOP_TORQUE, _TOP_SPIN = 2.0, 8.0


def _pendulum_reset(state: Any, rng: Any) -> None:
    state[0], state[1] = rng.uniform(-math.pi, math.pi), rng.uniform(-1.0, 1.0)


def _pendulum_step(state: Any, action: Any, rng: Any, params: Any) -> tuple[float, bool]:
    angle, spin, torque = state[0], state[1], _clip(action[0], _TOP_TORQUE)
    fall = 1.5 * params.gravity / params.length * math.sin(angle)
    drive = 3 * torque / (params.mass * params.length**2)
    state[1] = _clip(spin + params.dt * (fall + drive), _TOP_SPIN)
    state[0] = angle + params.dt * state[1]
    return -(_wrap(angle) ** 2 + 0.1 * spin**2 + 0.001 * torque**2), False


def _pendulum_observe(state: Any) -> Any:
    return math.cos(state[0]), math.sin(state[0]), state[1]


def pendulum() -> FunctionEnvironment:
    """Swing a rod upright and hold it there, with a torque too weak to lift it."""
    env = from_functions(
        _pendulum_reset,
        _pendulum_step,
        observations=Box([-1, -1, -_TOP_SPIN], [1, 1, _TOP_SPIN]),
        actions=Box(-_TOP_TORQUE, _TOP_TORQUE),
        state=np.zeros(2),
        observe=_pendulum_observe,
        params={"gravity": 10.0, "mass": 1.0, "length": 1.0, "dt": 0.05},
        time_limit=200,
    )
    vars(env).update(endless=True)
    return env
