"""Learning in pieces, by percept, from files, and beside other threads and processes."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastrl
from fastrl import envs, schedules

FADING = schedules.exponential(0.5, 0.05, episodes=100)


def assert_same(one, other):
    assert one.steps == other.steps
    for name in "values", "visits", "episode_returns", "episode_lengths":
        assert_array_equal(getattr(one, name), getattr(other, name))


def test_pieces_files_and_pickles_all_equal_one_long_run(mdp, learner, tmp_path):
    whole = learner(mdp, learning_rate=FADING).learn(2000)
    agent = learner(mdp, learning_rate=FADING)
    for steps in 0, 1, 17, 333:
        agent.learn(steps).save(tmp_path / "agent.npz")
        agent = type(agent).load(tmp_path / "agent.npz", mdp)
        agent.act(0, greedy=True)
        agent = pickle.loads(pickle.dumps(agent.learn(episodes=2).learn(3)))
    assert_same(agent.learn(2000 - agent.steps), whole)


def test_act_and_observe_equal_learn(mdp, learner):
    agent, batch = learner(envs.Environment(6, 3)), envs.Batch(envs.from_mdp(mdp), seed=0)
    for _ in range(500):
        batch.reset(only_ended=True)
        state = batch.observation[0, 0]
        action = agent.act(state)
        batch.step(action)
        outcome = batch.reward[0], batch.observation[0], batch.terminated[0], batch.truncated[0]
        agent.observe(state, action, *outcome)
    assert_same(agent, learner(mdp).learn(500))
    with pytest.raises(TypeError, match="no dynamics"):
        agent.learn(1)


def test_seeds_matter_and_global_state_is_left_alone(mdp):
    before = pickle.dumps(np.random.get_state())  # noqa: NPY002
    tables = [fastrl.QLearning(mdp, discount=0.9, seed=s).learn(100).q for s in (0, 1, None)]
    assert len({table.tobytes() for table in tables}) == 3
    assert pickle.dumps(np.random.get_state()) == before  # noqa: NPY002


def test_units_do_not_matter(mdp, active):
    scaled = [mdp.with_rewards(mdp.rewards * unit) for unit in (1, 2.0**-40)]
    one, tiny = (active(model).learn(2000).q for model in scaled)
    assert_array_equal(one, tiny * 2.0**40)


def test_a_callback_runs_on_multiples_and_at_the_end_and_can_stop(mdp):
    seen, agent = [], fastrl.QLearning(mdp, discount=0.9, seed=0).learn(30)
    agent.learn(220, callback=lambda agent: seen.append(agent.steps), every=100)
    assert seen == [100, 200, 250]
    agent.learn(10**9, callback=lambda agent: agent.steps > 300, every=100)
    assert_same(agent.learn(100), fastrl.QLearning(mdp, discount=0.9, seed=0).learn(500))


def test_progress_shows_only_when_asked_and_changes_nothing(mdp, capsys):
    quiet = fastrl.QLearning(mdp, discount=0.9, seed=0).learn(episodes=300)
    assert capsys.readouterr() == ("", "")
    assert_same(
        fastrl.QLearning(mdp, discount=0.9, seed=0).learn(episodes=300, progress=True), quiet
    )
    shown = capsys.readouterr().err
    assert "300/300" in shown
    assert "return=" in shown


def test_the_first_of_two_goals_ends_the_call(mdp):
    agent = fastrl.QLearning(mdp, discount=0.9, seed=0)
    assert agent.learn(10**6, episodes=3).episodes == 3
    assert agent.steps == agent.episode_lengths.sum()
    assert agent.learn(5, episodes=1000).steps == agent.episode_lengths[:3].sum() + 5


def test_ctrl_c_leaves_a_run_that_carries_on_exactly(mdp, interrupt):
    agent = fastrl.SARSA(mdp, discount=0.9, seed=0)
    interrupt(lambda: agent.learn(10**12), after=0.02)
    assert_same(agent.learn(10), fastrl.SARSA(mdp, discount=0.9, seed=0).learn(agent.steps))


def test_ctrl_c_stops_planning_and_python_environments(mdp, interrupt):
    planner = fastrl.DynaQ(mdp, discount=0.9, planning_steps=10**15)
    interrupt(lambda: planner.learn(1), after=0.02)
    interrupt(lambda: planner.observe(0, 0, 1.0, 1, False), after=0.02)
    agent = fastrl.QLearning(gymnasium.make("FrozenLake-v1"), discount=0.9)
    interrupt(lambda: agent.learn(10**12), after=0.02)


def test_every_step_that_threads_ask_for_is_taken(mdp):
    agent = fastrl.DynaQ(mdp, discount=0.9, seed=0)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(agent.learn, [20_000] * 6))
    assert_same(agent, fastrl.DynaQ(mdp, discount=0.9, seed=0).learn(120_000))


def test_steps_that_a_callback_adds_are_not_taken_from_the_next_call(mdp):
    agent = fastrl.QLearning(mdp, discount=0.9, seed=0)
    agent.learn(10, callback=lambda agent: agent.observe(0, 0, 1.0, 1, True))
    assert agent.learn(10).steps == 21


def test_a_python_environment_is_seeded_and_resumes(tmp_path):
    def fresh():
        return fastrl.QLearning(gymnasium.make("Taxi"), discount=0.9, seed=0)

    agent = fresh().learn(150).learn(350)
    assert_same(agent, fresh().learn(500))
    assert np.isneginf(agent.q).any(), "Taxi's masks are followed"
    agent.save(tmp_path / "taxi.npz")
    loaded = fastrl.QLearning.load(tmp_path / "taxi.npz", gymnasium.make("Taxi"), epsilon=0)
    assert_array_equal(loaded.q, agent.q)
    assert loaded.learn(10).steps == 510


def test_evaluating_on_the_learners_own_environment_starts_a_new_episode():
    env = gymnasium.make("CliffWalking")
    agent = fastrl.DynaQ(env, discount=0.9, epsilon=1, seed=0)
    for _ in range(50):
        agent.learn(10)
        env.reset()
    seen = agent.model.transitions.toarray()
    assert (seen <= fastrl.MDP.from_gymnasium(env).transitions.toarray()).all()


def test_tuples_work_as_they_are():
    agent = fastrl.QLearning(gymnasium.make("Blackjack-v1"), discount=1, seed=0).learn(3000)
    assert agent.q.shape == (32 * 11 * 2, 2)
    assert agent.index((20, 10, 0)) == np.ravel_multi_index((20, 10, 0), (32, 11, 2))
    assert agent.act((20, 10, 0), greedy=True) == 0


def test_a_foreign_file_is_refused(mdp, tmp_path):
    path = tmp_path / "agent.npz"
    fastrl.DynaQ(mdp, discount=0.9).learn(100).save(path)
    with pytest.raises(ValueError, match="holds a DynaQ, not a SARSA"):
        fastrl.SARSA.load(path, mdp)
    with pytest.raises(ValueError, match="not for this env"):
        fastrl.DynaQ.load(path, envs.cliff())
    with pytest.raises(ValueError, match=r"^epsilon: must be at most 1"):
        fastrl.DynaQ.load(path, mdp, epsilon=2)


def test_functions_are_compiled_take_params_and_travel(mdp, tmp_path):
    def build(learning_rate, exploration, **options):
        options |= {"learning_rate": learning_rate, "exploration": exploration}
        return fastrl.QLearning(mdp, discount=0.9, seed=0, **options)

    agent = build(
        lambda n: 60 / (59 + n),
        lambda value, visits, step, hope: hope if visits < 5 and step >= 0 else value,
        params=7.0,
    )
    built_in = build(schedules.power(visits=60), fastrl.tabular.Optimism(7, 5))
    assert_same(agent.learn(20), built_in.learn(20))
    assert_same(pickle.loads(pickle.dumps(agent)).learn(200), built_in.learn(200))

    agent.save(tmp_path / "agent.npz")
    with pytest.raises(TypeError, match="pass it to load again"):
        fastrl.QLearning.load(tmp_path / "agent.npz", mdp)
    agent.params = np.inf
    with pytest.raises(ValueError, match="exploration: must be finite"):
        agent.learn(100)
    assert np.isfinite(agent.q).all()


@pytest.mark.slow
def test_a_functions_failure_reaches_the_caller(mdp):
    agent = fastrl.TD(mdp, [0] * 6, discount=0.9, learning_rate=lambda n: 1 / (3 - n))
    with pytest.raises(ZeroDivisionError):
        agent.learn(1000)
    with pytest.raises(ValueError, match="learning_rate: must be from 0 to 1, not 2 on visit 2"):
        fastrl.TD(mdp, [0] * 6, discount=0.9, learning_rate=lambda n: n).learn(1000)


def test_a_child_forked_in_the_middle_of_learning_is_told_so(in_fork):
    busy, idle = (fastrl.QLearning(fastrl.envs.cliff(), discount=1) for _ in range(2))

    def learn_with_both():
        with pytest.raises(RuntimeError, match="when the process forked"):
            busy.learn(1)
        return idle.learn(5).steps

    inside, forked = threading.Event(), threading.Event()
    learning = threading.Thread(
        target=busy.learn, args=[1], kwargs={"callback": lambda _: (inside.set(), forked.wait())}
    )
    learning.start()
    try:
        inside.wait()
        assert in_fork(learn_with_both) == 5
    finally:
        forked.set()
        learning.join()


def test_a_mask_in_the_observation_is_followed_in_ones_own_loop():
    class Doors(gymnasium.Env):
        action_space = gymnasium.spaces.Discrete(2)
        observation_space = gymnasium.spaces.Dict(action_mask=gymnasium.spaces.MultiBinary(2))

    agent = fastrl.QLearning(Doors(), discount=1, learning_rate=1, initial=[[9, 4]] * 4, seed=0)
    either, second = {"action_mask": [1, 1]}, {"action_mask": [0, 1]}
    assert agent.act(second, greedy=True) == 1
    agent.observe(either, 0, 1.0, second, False)
    assert agent.q[agent.index(either), 0] == 1 + 4
