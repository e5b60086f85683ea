"""A planar quadrotor learns to fly a figure of eight, though its model is wrong.

The model knows nothing of the payload, the drag, the wind or the motors' lag. Learning control
shifts the set point of the position loop, lap by lap, until the path is right.
"""

import math

import matplotlib.pyplot as plt
import numpy as np

from fastrl.control import FrequencyILC, zero_order_hold

DT, PERIOD, TRIALS, GRAVITY = 0.01, 400, 15, 9.81
STIFFNESS, DAMPING = 9.0, 5.0  # Of the position loop, per unit of mass.
MASS_RATIO, DRAG, WIND, MOTOR_LAG = 1.15, 0.25, 1.0, 0.04

rates = np.array([1, 2]) * 2 * np.pi / (PERIOD * DT)
phases, sizes = DT * np.arange(PERIOD)[:, None] * rates, np.array([1.5, 0.5])
path, velocity = sizes * np.sin(phases), sizes * rates * np.cos(phases)
feedforward = STIFFNESS * path + DAMPING * velocity - rates**2 * path + [0, GRAVITY]


def fly_lap(state, correction):
    """The state at the end of a lap, and the places (PERIOD, 2) along it."""
    y, z, vy, vz, tilt, spin, thrust, torque = state
    places = []
    for ay, az in (feedforward + STIFFNESS * correction).tolist():
        places.append((y, z))
        ay -= STIFFNESS * y + DAMPING * vy
        az -= STIFFNESS * z + DAMPING * vz
        sin, cos = math.sin(tilt), math.cos(tilt)
        thrust += DT / MOTOR_LAG * (max(ay * sin + az * cos, 0) - thrust)
        torque += DT / MOTOR_LAG * (200 * (math.atan2(ay, az) - tilt) - 25 * spin - torque)
        drag = DRAG * math.hypot(vy - WIND, vz)
        vy += DT * (thrust * sin / MASS_RATIO - drag * (vy - WIND))
        vz += DT * (thrust * cos / MASS_RATIO - drag * vz - GRAVITY)
        spin += DT * torque
        y, z, tilt = y + DT * vy, z + DT * vz, tilt + DT * spin
    return (y, z, vy, vz, tilt, spin, thrust, torque), np.array(places)


# The model: along each axis, a point mass on the position loop's spring and damper.
A, B = zero_order_hold([[0, 1], [-STIFFNESS, -DAMPING]], [0, STIFFNESS], DT)
model = tuple(np.kron(np.eye(2), matrix) for matrix in (A, B, [[1, 0]]))
learner = FrequencyILC(model, period=PERIOD, harmonics=8, gain=0.5)

state, laps = (0, 0, *velocity[0], 0, 0, GRAVITY, 0), []
for _ in range(TRIALS):
    state, _ = fly_lap(state, learner.correction)  # To settle.
    state, places = fly_lap(state, learner.correction)
    learner.update(places - path)
    laps.append(places)
errors = 1000 * learner.history
print(f"The RMS error fell from {errors[0]:.0f} mm to {errors[-1]:.1f} mm in {TRIALS} trials.")

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
for trial in 1, 3, TRIALS:
    left.plot(*laps[trial - 1].T, label=f"trial {trial}")
left.plot(*path.T, "k:", label="reference")
left.set(xlabel="across (m)", ylabel="up (m)", ylim=(-1.2, 1.2), aspect="equal")
left.legend(ncols=2, loc="upper center")
right.semilogy(np.arange(1, TRIALS + 1), errors, "o-")
right.set(xlabel="trial", ylabel="RMS error (mm)")
figure.savefig("quadrotor_figure_eight.png")
print("Wrote quadrotor_figure_eight.png")
