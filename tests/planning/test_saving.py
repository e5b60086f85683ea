import pickle
import subprocess
import sys

import gymnasium
import numpy as np
import pytest

from fastrl import MDP, envs, solve
from fastrl.planning import simulate

MODELS = {
    "dense": lambda: MDP(np.random.default_rng(0).dirichlet(np.ones(20), (20, 2)), np.arange(20)),
    "shared": lambda: envs.inventory(capacity=12),
    "on a grid": lambda: envs.car_rental(max_cars=3, max_move=1),
    "terminal": lambda: envs.gambler(goal=7),
    "all ends": lambda: MDP.from_transitions([0], 0, 0, 1, 5, True),
    "lake": lambda: MDP.from_gymnasium(gymnasium.make("FrozenLake-v1")),
    "traps": lambda: envs.GridWorld(["..T", "#.G"], traps={"T": -9}, slip=0.2, time_limit=7),
}


def reloaded(mdp, path):
    mdp.save(path / "model.npz")
    return MDP.load(path / "model.npz")


def behaviour(mdp):
    solution = solve(mdp, discount=0.9)
    steps = simulate(mdp, mdp.allowed / mdp.allowed.sum(1, keepdims=True), 50, seed=0)
    arrays = solution.values, mdp.start, mdp.transitions.toarray(), *vars(steps).values()
    return [a.tobytes() for a in arrays], type(mdp), mdp.shape, solution.error_bound, str(solution)


@pytest.mark.parametrize("name", MODELS)
def test_a_file_and_a_pickle_keep_every_bit(name, tmp_path):
    mdp = MODELS[name]()
    assert behaviour(reloaded(mdp, tmp_path)) == behaviour(mdp)
    assert behaviour(pickle.loads(pickle.dumps(mdp))) == behaviour(mdp)


def test_forbidden_actions_can_still_be_allowed_again(tmp_path):
    shop = envs.inventory(capacity=12)
    closed = shop.with_rewards(np.where(np.arange(13) == 0, shop.rewards, -np.inf))
    reopened = reloaded(closed, tmp_path).with_rewards(shop.rewards)
    np.testing.assert_array_equal(reopened.transitions.toarray(), shop.transitions.toarray())


@pytest.mark.parametrize("names", [["good", "worn"], [7, 3], [("a", 1), ("a", 0.5)]])
def test_labels_are_kept(names, tmp_path):
    pd = pytest.importorskip("pandas")
    pays = pd.Series([1, 2], pd.Index(names))
    mdp = reloaded(MDP(np.eye(2)[:, None], pays), tmp_path)
    assert mdp.with_rewards(pays.iloc[::-1]).rewards.tolist() == [[1], [2]]


def test_a_label_that_a_file_cannot_hold_is_named(tmp_path):
    pd = pytest.importorskip("pandas")
    mdp = MDP(np.eye(2)[:, None], pd.Series([1, 2], pd.interval_range(0, 2)))
    with pytest.raises(TypeError, match=r"labels: .* not Interval.* pickle it"):
        mdp.save(tmp_path / "model.npz")
    assert not list(tmp_path.iterdir())


def test_a_grid_world_loads_before_its_package_is_imported(tmp_path):
    envs.cliff().save(path := tmp_path / "cliff.npz")
    code = "import sys, fastrl; print(type(fastrl.MDP.load(sys.argv[1])), 'numba' in sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", code, path], text=True)
    assert printed == "<class 'fastrl.envs.GridWorld'> False\n"


def test_each_class_loads_its_own_kind(tmp_path):
    class Mine(MDP):
        pass

    Mine([[[1]]], [3]).save(tmp_path / "mine.npz")
    assert type(Mine.load(tmp_path / "mine.npz")) is Mine
    assert type(MDP.load(tmp_path / "mine.npz")) is MDP
    with pytest.raises(ValueError, match="holds a MDP, not a GridWorld"):
        envs.GridWorld.load(tmp_path / "mine.npz")


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("model.rows.next", lambda a: a + 99),
        ("model.rows.first", lambda a: a + 1),
        ("model.rows.probability", lambda a: a * 1.000001),
        ("model.exits", lambda a: 0 * a),
        ("model.rewards", lambda a: a[1:]),
        ("model.pairs", lambda a: a[::-1]),
        ("model.outcome_pairs", lambda a: a + 99),
        ("model.outcomes.next", lambda a: a - 1),
        ("model.outcomes.reward", lambda a: a[1:]),
        ("model.terminal.mask", lambda a: a[1:]),
    ],
)
def test_arrays_that_do_not_fit_together_are_refused(name, edit, tmp_path):
    envs.gambler(goal=7).save(path := tmp_path / "model.npz")
    with np.load(path) as saved:
        arrays = dict(saved)
    np.savez(path, **arrays | {name: edit(arrays[name])})
    with pytest.raises(ValueError, match=r"model\.npz: is damaged"):
        MDP.load(path)
