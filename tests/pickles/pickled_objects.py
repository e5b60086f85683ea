"""An object of each public kind, and a use of it that gives numbers.

To keep a release's pickles, install it and run: python pickled_objects.py <release>.zip [names]
The pickles name this module's functions and classes, so those keep their names.
"""

import importlib
import io
import pickle
import sys
import zipfile

import gymnasium
import numpy as np
import scipy.sparse

import fastrl
from fastrl import control, deep, envs, experiments, planning, schedules, search, updates

OBJECTS = {}
A, B, Q, R = np.array([[0.5, 1], [0, 0.75]]), np.array([[0.0], [1]]), np.eye(2), np.eye(1)
X = np.array([0.5, -0.25])
P = np.array([[0.5, 0.5, 0], [0, 0.25, 0.75], [0.25, 0, 0.75]])[[[0, 1], [1, 2], [2, 0]]]
POLICY = np.array([0, 1, 0])


def keep(name, make, use):
    OBJECTS[name] = (
        make,
        lambda value: np.concatenate([np.ravel(part) * 1.0 for part in use(value)]),
    )


def fields(names):
    return lambda value: [getattr(value, name) for name in names.split()]


def numbers(*shape, seed=0):
    return np.random.default_rng(seed).integers(-8, 9, shape) / 8


def small(**options):
    return fastrl.MDP(P, numbers(3, 2), **options)


def corridor(state, action, params):
    return [(1.0, (state + action) % 3, params * state)]


def moving_cost(level, shock, choice, params):
    return -params * abs(level - choice) - abs(choice - shock)


def solved(mdp):
    solution = fastrl.solve(mdp, discount=0.5)
    walk = planning.simulate(mdp, solution.policy, 9, seed=0)
    return solution.values, solution.policy, walk.state, walk.reward, mdp.start


def solved_with_ties(mdp):
    """The last bit of a value decides between tied actions, so this gives the first of them."""
    values, policy, *rest = solved(mdp)
    q = fastrl.solve(mdp, discount=0.5).q_values
    tied = np.isclose(q, q[np.arange(len(q)), policy, None], 1e-12, 0)
    return values, tied.argmax(1), *rest


def from_lines():
    columns = [0, 0, 1, 1, 2], [0, 1, 0, 1, 0], [1, 2, 2, 0, 0]
    return fastrl.MDP.from_transitions(
        *columns, probability=np.ones(5), reward=numbers(5), terminated=[0, 1, 0, 0, 1]
    )


def shared_rows():
    rows = scipy.sparse.csr_array(P[:, 0])
    return fastrl.MDP(rows, numbers(3, 2), row_of=np.array([[0, 1], [1, 2], [2, 0]]))


keep("MDP", lambda: small(terminal=[2], start=[0.5, 0.5, 0], time_limit=9), solved)
keep("MDP.shared", shared_rows, solved)
keep("MDP.from_transitions", from_lines, solved)
keep(
    "MDP.from_gymnasium",
    lambda: fastrl.MDP.from_gymnasium(gymnasium.make("FrozenLake-v1")),
    solved_with_ties,
)
keep(
    "MDP.from_function",
    lambda: fastrl.MDP.from_function(corridor, shape=3, num_actions=2, params=0.5),
    solved,
)
keep(
    "MDP.from_choices",
    lambda: fastrl.MDP.from_choices(moving_cost, levels=3, shocks=P[:, 0], params=0.75),
    solved,
)
keep("gambler", lambda: envs.gambler(goal=6), solved)
keep(
    "GridWorld", envs.four_by_three, lambda grid: [*solved(grid), len(grid.arrows(solved(grid)[1]))]
)
keep(
    "Solution",
    lambda: fastrl.solve(small(), discount=0.5),
    fields("values policy q_values iterations"),
)
keep("AverageSolution", lambda: planning.average_reward(small()), fields("gain bias policy"))
keep(
    "HorizonSolution",
    lambda: planning.finite_horizon(small(), horizon=3, discount=1),
    fields("values"),
)
keep("SoftSolution", lambda: planning.solve_soft(small(), discount=0.5), fields("probabilities"))
keep(
    "ConstrainedSolution",
    lambda: planning.solve_constrained(small(), np.eye(3, 2), 0.5, discount=0.5),
    fields("probabilities value multipliers"),
)
keep("MarkovChain", lambda: planning.markov_chain(small(), POLICY), fields("rewards"))
keep("Simulation", lambda: planning.simulate(small(), POLICY, 9, seed=0), fields("state reward"))


def dynamics(x, u):
    return x[0] + x[1] / 8, x[1] + (u[0] - np.sin(x[0])) / 8


def cost(x, u):
    return x[0] ** 2 + u[0] ** 2


class Plant(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), float)
    action_space = gymnasium.spaces.Box(-9, 9, (1,), float)

    def reset(self, *, seed=None, options=None):
        self.x = X.copy()
        return self.x, {}

    def step(self, action):
        self.x = A @ self.x + B @ action
        return self.x, 0.0, False, False, {}


def recursive_fit():
    fit = control.RecursiveFit(2, 1)
    fit.add(numbers(9, 2), numbers(9, 1, seed=1), numbers(9, 2, seed=2))
    return fit


def frequency_ilc():
    learner = control.FrequencyILC((A, B, B.T), period=8, harmonics=2)
    learner.update(numbers(8))
    return learner


def swing(planner):
    return planner.solve(X, numbers(4, 1), tol=1e-12)


keep("Regulator", lambda: fastrl.lqr(A, B, Q, R), fields("gain cost_to_go"))
keep("KalmanFilter", lambda: control.kalman(A.T, B.T, Q, R), fields("gain"))
keep("Plan", lambda: control.finite_horizon_lqr(A, B, Q, R, horizon=3), lambda p: [p.act(X, 1)])
keep("MPC", lambda: control.MPC(A, B, Q, R, horizon=3, u_max=0.01), lambda mpc: [mpc.act(X)])
keep("Forecast", lambda: control.MPC(A, B, Q, R, horizon=3).plan(X), fields("states controls"))
keep("ILQR", lambda: control.ILQR(dynamics, cost), lambda planner: [swing(planner).cost])
keep(
    "Trajectory",
    lambda: swing(control.ILQR(dynamics, cost)),
    lambda t: [t.shifted(1).controls, t.cost],
)
keep("RecursiveFit", recursive_fit, lambda fit: [fit.model().A])
keep("LinearModel", lambda: recursive_fit().model(), lambda model: [model.predict(X, R[0])])
keep("FrequencyILC", frequency_ilc, lambda learner: [learner.update(numbers(8) / 2)])
keep(
    "ModelBasedLQR",
    lambda: control.ModelBasedLQR(Plant(), Q, R, discount=0.5, update_every=8, seed=0).learn(9),
    lambda agent: [agent.act(X, greedy=True), agent.steps, agent.learn(9).steps],
)


def reset(state, rng):
    state[0] = rng.integers(3)


def step(state, action, rng):
    state[0] = (state[0] + action) % 3
    return 1.0 * state[0], False


def stepped(batch):
    batch.step(np.ones((batch.count, batch.env.actions.size)))
    return batch.observation, batch.reward


def running(env):
    batch = envs.Batch(env, 2 if env.compiled else 1, seed=0)
    batch.reset()
    return batch


def played(env):
    return stepped(running(env))


def ring():
    return envs.from_functions(reset, step, observations=3, actions=2, state=np.zeros(1, int))


keep("Environment", lambda: envs.Environment((3, 2), 2), lambda e: [e.encode_observation((2, 1))])
keep("from_mdp", lambda: envs.from_mdp(small(), time_limit=5), played)
keep("from_functions", ring, played)
keep("from_gymnasium", lambda: envs.from_gymnasium(Plant()), played)
keep("discretize", lambda: envs.discretize(envs.make("MountainCar"), 9), played)
for name in "CartPole", "MountainCar", "Pendulum", "Acrobot", "TicTacToe":
    keep(name, lambda name=name: envs.make(name), played)
keep("to_gymnasium", lambda: envs.make("CartPole").to_gymnasium(), lambda e: e.reset(seed=0)[:1])
keep("envs.Batch", lambda: running(envs.make("CartPole")), stepped)
keep("Schedule", lambda: schedules.linear(1, 0.5, steps=4), lambda schedule: [schedule(1)])


def filled(kind, **options):
    buffer = kind(8, seed=0, **options)
    for t in range(11):
        buffer.add(numbers(2, seed=t), t % 2, t / 8, numbers(2, seed=t + 1), t == 5, False)
    return buffer


def sampled(buffer):
    return fields("obs action reward next_obs")(buffer.sample(6))


keep("ReplayBuffer", lambda: filled(fastrl.ReplayBuffer), sampled)
keep("PrioritizedReplayBuffer", lambda: filled(fastrl.PrioritizedReplayBuffer), sampled)
keep("replay.Batch", lambda: filled(fastrl.ReplayBuffer).sample(3), fields("obs reward"))
keep("VTrace", lambda: updates.VTrace(X, -X), tuple)


def tabular(name, **options):
    options |= {"policy": POLICY} if name in ("TD", "MonteCarlo", "PassiveADP") else {}
    return getattr(fastrl, name)(small(time_limit=9), discount=0.5, seed=0, **options).learn(30)


def learned_values(agent):
    return agent.learn(30).values, agent.episode_returns


for name in set(fastrl.tabular.__all__) & set(fastrl.__all__) - {"estimate_mdp"}:
    keep(name, lambda name=name: tabular(name), learned_values)
for name in "ActiveADP", "PrioritizedSweeping":  # They plan to a threshold, which may be tuned.
    keep(
        name, lambda name=name: tabular(name), lambda agent: [agent.q.copy(), agent.learn(9).steps]
    )
keep("Optimism", lambda: fastrl.tabular.Optimism(2.0, 3), fields("value visits"))


def dqn(kind, **options):
    options |= {"discount": 0.5, "seed": 0, "batch_size": 4, "capacity": 16, "learning_starts": 5}
    return getattr(deep, kind)(small(time_limit=9), **options).learn(20)


def valued(agent):
    return agent.q_values(1), len(agent.buffer), agent.learn(8).steps


keep("DQN", lambda: dqn("DQN", hidden=(8,)), valued)


def actor_critic(name):
    options = {"hidden": (8,), "critic_hidden": (8,), "num_envs": 2, "rollout_steps": 8, "seed": 0}
    return getattr(deep, name)("Pendulum-v1", discount=0.9, **options).learn(40)


def acted_and_valued(agent):
    obs = [0.6, 0.8, -1]
    return agent.act(obs, greedy=True), agent.value(obs), agent.learn(20).steps, agent.updates


keep("PPO", lambda: actor_critic("PPO"), acted_and_valued)
keep("TRPO", lambda: actor_critic("TRPO"), acted_and_valued)


def twin_critics(name):
    options = {"hidden": (8,), "batch_size": 4, "capacity": 32, "learning_starts": 5, "seed": 0}
    return getattr(deep, name)("Pendulum-v1", discount=0.9, **options).learn(20)


keep("SAC", lambda: twin_critics("SAC"), acted_and_valued)
keep("TD3", lambda: twin_critics("TD3"), acted_and_valued)
keep(
    "Policy.squashed", lambda: twin_critics("SAC").export(), lambda policy: [policy([0.6, 0.8, -1])]
)
keep("Perceptron", lambda: deep.Perceptron((2, 5, 2), seed=0), lambda network: [network(X)])


def network(planes):
    return planes[:, 0].reshape(-1, 9), planes[:, 1, 0, 0] / 2


def take(pile, move):
    pile[0] -= move + 1
    return 1.0 * (pile[0] <= 0), pile[0] <= 0


def either(pile):
    return True, True


def searched(tree):
    tree.run(30)
    return tree


def bowl(x):
    return -abs(x - 1).max(axis=1)


def strategy(kind):
    return kind("CartPole", directions=2, time_limit=20, seed=0).learn(100)


def acted(agent):
    return agent.act(numbers(4)), agent.parameters, agent.learn(100).steps


def first_move(game):
    return [game.play(game.start, 1)[0], game.mask(game.start)]


keep("ARS", lambda: strategy(search.ARS), acted)
keep("ES", lambda: strategy(search.ES), acted)
keep("Rollouts", lambda: search.Rollouts("CartPole"), lambda r: [r.score(numbers(2, 8), seed=0)])
keep("Scores", lambda: search.Rollouts("CartPole").run(numbers(2, 8), seed=0), fields("returns"))
keep("REPS", lambda: search.REPS(X, 1.0, samples=8, seed=0).optimize(bowl, 2), lambda r: [r.ask()])
keep("Weighting", lambda: search.reps_weights(numbers(8), kl=0.5), fields("weights"))
keep("Game", lambda: search.Game(np.array([5]), take, either, moves=2), first_move)
keep("tic_tac_toe", search.tic_tac_toe, first_move)
keep("connect_four", search.connect_four, first_move)
keep("UCT", lambda: searched(search.UCT(search.tic_tac_toe(), seed=0)), lambda t: [t.run(9).visits])
keep(
    "PUCT",
    lambda: searched(search.PUCT(search.tic_tac_toe(), network, seed=0)),
    lambda tree: [tree.run(9).visits],
)


def alpha_zero():
    options = {"simulations": 4, "convolutions": [(2, 2, 1)], "hidden": (4,), "train_every": 2}
    return search.AlphaZero(search.tic_tac_toe(), **options, seed=0).learn(3)


def convolutional():
    first = fastrl.nn.Convolutions((4, 5, 2), [(3, 2, 1, 1)], channels="last")
    return fastrl.nn.Perceptron([first, 2], seed=0)


keep("AlphaZero", alpha_zero, lambda agent: [agent.steps, *agent.network(numbers(2, 3, 3))])
keep("GameNetwork", lambda: alpha_zero().network, lambda network: network(numbers(2, 3, 3)))
keep("Convolutions", convolutional, lambda network: [network(numbers(4, 5, 2))])


SCREEN = (numbers(9, 9) > 0).astype(np.uint8) * 200


class Screen(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 255, (9, 9), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return SCREEN, {}

    def step(self, action):
        return SCREEN.T, float(action), True, False, {}


def on_pixels(name, **options):
    layers = {"convolutions": [(2, 3, 2)], "hidden": (4,), "batch_size": 4}
    return getattr(deep, name)(Screen(), discount=0.5, **layers, **options, seed=0).learn(12)


keep(
    "DQN.convolutions",
    lambda: on_pixels("DQN", capacity=16, learning_starts=4),
    lambda agent: [agent.q_values(SCREEN), agent.learn(2).steps],
)
keep(
    "PPO.convolutions",
    lambda: on_pixels("PPO", rollout_steps=8),
    lambda agent: [agent.value(SCREEN), agent.learn(2).steps],
)
keep(
    "Policy.convolutions",
    lambda: on_pixels("PPO", rollout_steps=8).export(),
    lambda policy: [policy(SCREEN), *policy.weights],
)
keep("Analysis", lambda: search.UCT(search.tic_tac_toe(), seed=0).run(30), fields("visits"))


def halve(seed, scale):
    return seed * scale / 2


keep(
    "Runs",
    lambda: experiments.sweep(halve, seeds=2, settings={"scale": [1, 2]}),
    lambda runs: [runs.where(scale=2).stack("score")],
)
keep("Interval", lambda: experiments.bootstrap_interval(numbers(9), seed=0), fields("low high"))


def sb3_buffer():
    from fastrl.compat import sb3

    buffer = sb3.ReplayBuffer(8, Plant.observation_space, Plant.action_space, "cpu")
    for t in range(5):
        obs, next_obs = numbers(1, 2, seed=t), numbers(1, 2, seed=t + 1)
        buffer.add(obs, next_obs, R, np.array([t / 8]), np.array([False]), [{}])
    return buffer


def torch_on_pixels():
    from torch import nn

    network = nn.Sequential(nn.Flatten(), nn.Linear(81, 2))
    return deep.TorchDQN(Screen(), network, discount=0.5, capacity=16, seed=0).learn(12)


def compat(module):
    return importlib.import_module(f"fastrl.compat.{module}")


def iterated(solver):
    solver.run()
    return solver.V, solver.policy


keep(
    "mdptoolbox.PolicyIteration",
    lambda: compat("mdptoolbox.mdp").PolicyIteration(P.swapaxes(0, 1), numbers(3, 2), 0.5),
    iterated,
)
# These need an optional package.
NEEDS = {"TorchDQN": "torch", "sb3.ReplayBuffer": "stable_baselines3", "DiscreteDP": "quantecon"}
keep("TorchDQN", lambda: dqn("TorchDQN"), valued)
NEEDS["TorchDQN.bytes"] = "torch"
keep(
    "TorchDQN.bytes", torch_on_pixels, lambda agent: [agent.q_values(SCREEN), agent.learn(2).steps]
)
keep("sb3.ReplayBuffer", sb3_buffer, lambda buffer: [buffer.size(), len(buffer.sample(3).rewards)])
keep(
    "DiscreteDP",
    lambda: compat("quantecon").DiscreteDP(numbers(3, 2), P, 0.5),
    lambda problem: [problem.solve().v],
)


def write(path, names):
    with zipfile.ZipFile(path, "x", zipfile.ZIP_DEFLATED) as archive:
        for name in names or sorted(OBJECTS):
            make, use = OBJECTS[name]
            data, expected = pickle.dumps(make()), io.BytesIO()
            np.save(expected, use(pickle.loads(data)))
            archive.writestr(f"{name}.pickle", data)
            archive.writestr(f"{name}.npy", expected.getvalue())


if __name__ == "__main__":
    importlib.import_module("pickled_objects").write(sys.argv[1], sys.argv[2:])  # Not as __main__.
