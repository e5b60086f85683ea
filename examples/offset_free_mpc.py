"""Hold a motor's speed at its set-point with MPC, under noise and a load that nobody measures.

A Kalman filter estimates the load as one more state. Each call then gives MPC that load as its
drift, and the voltage and current that balance it as its references.
"""

import matplotlib.pyplot as plt
import numpy as np

from fastrl.control import MPC, kalman, zero_order_hold

DT, STEPS, SET_POINT = 0.002, 1500, 150.0  # s, and rad/s
OHMS, HENRIES, TORQUE_CONSTANT, INERTIA, FRICTION = 1.0, 0.005, 0.1, 5e-4, 1e-4
MOST_VOLTS, MOST_CHANGE, MOST_AMPS, SPEED_NOISE = 24.0, 2.0, 8.0, 0.5

# The state is the current and the speed. The voltage and the load's torque drive it.
flow = [
    [-OHMS / HENRIES, -TORQUE_CONSTANT / HENRIES],
    [TORQUE_CONSTANT / INERTIA, -FRICTION / INERTIA],
]
A, effects = zero_order_hold(flow, np.diag([1 / HENRIES, -1 / INERTIA]), DT)
B, load_effect = np.hsplit(effects, 2)
loads = np.where(np.arange(STEPS) < STEPS // 3, 0.0, 0.4)

controller = MPC(
    A,
    B,
    Q=np.diag([0, 1]),
    R=0,
    du_cost=10,
    horizon=30,
    u_min=-MOST_VOLTS,
    u_max=MOST_VOLTS,
    du_min=-MOST_CHANGE,
    du_max=MOST_CHANGE,
    C=[1, 0],
    y_min=-MOST_AMPS,
    y_max=MOST_AMPS,
    soft=1e4,
)

# The filter sees only the speed, and takes the load for a slow random walk.
A_loaded, B_loaded = np.block([[A, load_effect], [0, 0, 1]]), np.vstack([B, 0])
gain = kalman(A_loaded, [0, 1, 0], np.diag([1e-4, 1e-3, 1e-5]), SPEED_NOISE**2).gain[:, 0]


def run(uses_the_load):
    """The current, speed, voltage and estimated load at each step."""
    rng, x, u, estimate, log = np.random.default_rng(0), np.zeros(2), np.zeros(1), np.zeros(3), []
    for load in loads:
        estimate += gain * (x[1] + rng.normal(0, SPEED_NOISE) - estimate[1])
        assumed = estimate[2] if uses_the_load else 0.0
        amps = (FRICTION * SET_POINT + assumed) / TORQUE_CONSTANT
        u = controller.act(
            estimate[:2],
            u_prev=u,
            drift=load_effect * assumed,
            x_ref=[amps, SET_POINT],
            u_ref=OHMS * amps + TORQUE_CONSTANT * SET_POINT,
        )
        log.append([*x, u[0], estimate[2]])
        x = A @ x + B @ u + load_effect[:, 0] * load + rng.normal(0, [0.01, 0.03])
        estimate = A_loaded @ estimate + B_loaded @ u
    return np.array(log)


logs = {"with the estimated load": run(True), "without it": run(False)}
offsets = {name: log[-STEPS // 3 :, 1].mean() - SET_POINT for name, log in logs.items()}
for name, offset in offsets.items():
    print(f"The speed settles {offset:+.2f} rad/s from its set-point {name}.")

figure, axes = plt.subplots(4, sharex=True, figsize=(8, 8), layout="constrained")
times, labels = DT * np.arange(STEPS), ["current (A)", "speed (rad/s)", "voltage (V)", "load (N m)"]
for column, (axis, mark) in enumerate(
    zip(axes, [MOST_AMPS, SET_POINT, MOST_VOLTS, loads], strict=True)
):
    for name, log in logs.items():
        axis.plot(times, log[:, column], label=name)
    axis.plot(times, np.broadcast_to(mark, STEPS), ":", color="gray")
    axis.set_ylabel(labels[column])
axes[1].set_ylim(SET_POINT - 20, SET_POINT + 5)
axes[1].legend(loc="lower right")
axes[-1].set_xlabel("time (s)")
figure.savefig("offset_free_mpc.png")
print("Wrote offset_free_mpc.png")
