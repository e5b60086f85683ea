"""Convergence to what the planners give, and the textbooks' results."""

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastrl
from fastrl import envs, schedules, tabular

SETTLING = schedules.power(1, 0.8, visits=5)

# Russell and Norvig's utilities, without the wall and the exits.
OPEN_CELLS = [0, 1, 2, 4, 6, 8, 9, 10, 11]
UTILITIES = [0.812, 0.868, 0.918, 0.762, 0.660, 0.705, 0.655, 0.611, 0.388]


def test_active_learners_converge_to_the_optimum(mdp, active):
    # The on-policy ones get there only as exploration dies away.
    fading = schedules.linear(0.5, 0, steps=200_000)
    agent = active(mdp, learning_rate=SETTLING, epsilon=fading).learn(600_000)
    best = fastrl.solve(mdp, discount=0.9)
    assert (agent.policy == best.policy).all()
    assert_allclose(agent.values, best.values, atol=0.02 * abs(best.values).max())


@pytest.mark.parametrize("method", [fastrl.SARSA, fastrl.ExpectedSARSA])
def test_on_policy_learners_value_their_own_exploration(mdp, method):
    agent = method(mdp, discount=0.9, learning_rate=SETTLING, epsilon=0.5, seed=0).learn(10**6)
    followed = 0.5 * np.eye(3)[agent.policy] + 0.5 / 3
    assert_allclose(agent.q, fastrl.evaluate_policy(mdp, followed, discount=0.9).q_values, atol=0.1)


@pytest.mark.parametrize("policy", [[0, 1, 2, 0, 1, 2], np.tile([0.5, 0.0, 0.5], (6, 1))])
def test_passive_learners_converge_to_the_policys_values(mdp, passive, policy):
    agent = passive(mdp, policy, learning_rate=SETTLING).learn(500_000)
    assert_allclose(
        agent.values, fastrl.evaluate_policy(mdp, policy, discount=0.9).values, atol=0.1
    )


def test_truncation_bootstraps_in_a_task_that_never_ends(learner):
    forever = fastrl.MDP(np.ones((1, 1, 1)), [[1.0]])
    agent = learner(forever, learning_rate=0.5, time_limit=3).learn(episodes=500)
    assert_allclose(agent.values, 10, 1e-4)
    assert agent.episode_lengths.tolist() == agent.episode_returns.tolist() == [3] * 500


def test_the_four_episodes():
    a, b, c, d, e = range(5)
    east, north, leave = range(3)
    paths = [[(b, east), (c, east), (d, leave)]] * 2
    paths += [[(e, north), (c, east), (last, leave)] for last in (d, a)]
    steps = []
    for path in paths:
        for t, (state, action) in enumerate(path):
            reward = {a: -10, d: 10}.get(state, -1)
            steps.append((state, action, reward, path[min(t + 1, 2)][0], t == 2, False))

    model = fastrl.estimate_mdp(*zip(*steps, strict=True), unvisited="forbid")
    assert model.transitions.toarray()[3 * c + east].tolist() == [0.25, 0, 0, 0.75, 0]
    assert model.start.tolist() == [0, 0.5, 0, 0, 0.5]
    assert_allclose(fastrl.solve(model, discount=1).values, [-10, 3, 4, 10, 3], 1e-7)

    policy = [leave, east, east, leave, north]
    answers = {fastrl.MonteCarlo: [-10, 8, 4, 10, -2], fastrl.PassiveADP: [-10, 3, 4, 10, 3]}
    for method, values in answers.items():
        agent = method(envs.Environment(5, 3), policy, discount=1)
        for step in steps:
            agent.observe(*step)
        assert_allclose(agent.values, values, 1e-7)


def test_direct_estimation_and_one_td_step():
    direct = fastrl.MonteCarlo(envs.Environment(2, 1), [0, 0], discount=1)
    for rewards in [-0.04, 0.96], [-0.04, -1]:
        direct.observe(0, 0, rewards[0], 1, False)
        direct.observe(1, 0, rewards[1], 1, True)
    assert direct.values[0] == pytest.approx(-0.06)

    td = fastrl.TD(
        envs.Environment(2, 1), [0, 0], discount=1, learning_rate=1, initial=[0.84, 0.92]
    )
    td.observe(0, 0, -0.04, 1, False)
    assert td.values[0] == pytest.approx(0.88)


def test_the_4x3_world_is_evaluated(passive):
    world = envs.four_by_three()
    anywhere = fastrl.envs.GridWorld(
        ["...+", ".#.-", "...."], exits={"+": 1, "-": -1}, step_reward=-0.04, slip=0.2
    )
    policy = fastrl.solve(world, discount=1).policy
    agent = passive(anywhere, policy, discount=1, learning_rate=SETTLING).learn(episodes=100_000)
    assert_allclose(agent.values[OPEN_CELLS], UTILITIES, atol=0.02)


def test_optimism_alone_explores_the_4x3_world():
    optimism = tabular.Optimism(value=2, visits=2000)
    agent = fastrl.ActiveADP(envs.four_by_three(), discount=1, exploration=optimism, seed=0)
    assert_allclose(agent.learn(300_000).values[OPEN_CELLS], UTILITIES, atol=0.03)


def greedy_path(agent):
    env = gymnasium.make("CliffWalking")
    path, arrived = [env.reset()[0]], False
    while not arrived and len(path) < 50:
        state, _, arrived, *_ = env.step(agent.act(path[-1], greedy=True))
        path.append(state)
    return np.array(path)


def test_on_the_cliff_sarsa_is_safe_and_q_learning_takes_the_edge():
    options = {"discount": 1, "learning_rate": schedules.power(0.5, visits=100), "seed": 0}
    bold = fastrl.QLearning(envs.make("CliffWalking"), **options).learn(episodes=5000)
    safe = fastrl.SARSA(envs.make("CliffWalking"), **options).learn(episodes=5000)
    assert greedy_path(bold).tolist() == [36, *range(24, 36), 47]
    assert greedy_path(safe)[-1] == 47
    assert not np.isin(greedy_path(safe), range(27, 34)).any()
    assert safe.episode_returns[-2000:].mean() > bold.episode_returns[-2000:].mean() + 15


def test_q_learning_solves_taxi():
    taxi = fastrl.MDP.from_gymnasium(gymnasium.make("Taxi"))
    agent = fastrl.QLearning(taxi, discount=0.99, seed=0).learn(5_000_000)
    assert agent.values @ taxi.start == pytest.approx(6.327464, abs=0.05)


def test_tic_tac_toe_is_learned_until_no_line_of_play_wins():
    agent = fastrl.QLearning(
        envs.make("TicTacToe"), discount=1, learning_rate=SETTLING, epsilon=0.5, seed=0
    ).learn(2 * 10**6)
    lines = [[0, 1, 2], [3, 4, 5], [6, 7, 8], [0, 3, 6], [1, 4, 7], [2, 5, 8], [0, 4, 8], [2, 4, 6]]

    def results(board, player):
        """The winner of every game from here, or 0 for a draw."""
        if (board[lines] == 3 - player).all(axis=1).any():
            yield 3 - player
        elif board.all():
            yield 0
        else:
            moves = [agent.act(board, greedy=True)] if player == 1 else np.flatnonzero(board == 0)
            for cell in moves:
                assert board[cell] == 0
                yield from results(board + player * (np.arange(9) == cell), 3 - player)

    for first in 1, 2:
        assert set(results(np.zeros(9, int), first)) == {0, 1}


def test_mountain_car_is_learned_on_a_grid():
    env = envs.discretize(envs.make("MountainCar"), 20)
    agent = fastrl.SARSA(env, discount=1, trace_decay=0.9, epsilon=0, seed=0).learn(episodes=2000)
    assert agent.episode_returns[-100:].mean() > -170
