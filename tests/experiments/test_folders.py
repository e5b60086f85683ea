"""Runs that change their settings, and folders that outlive edits and upgrades."""

import functools
import multiprocessing
import os
import pathlib
import shutil
import threading
import time
import types
from concurrent.futures import ProcessPoolExecutor

import gymnasium
import numpy as np
import pytest

import fastrl
from fastrl.experiments import SweepError, load, sweep, train

# Written by version 0.1.0, whose headers hold the layers as `widths` had left them.
MUTATED = pathlib.Path(__file__).parent / "mutated_settings"
# Written by version 0.1.0 with `of_objects`, for seeds 0 and 1 and the `objects()` as `k`.
OBJECTS = pathlib.Path(__file__).parent / "object_settings"
KEPT = pathlib.Path(__file__).parents[1] / "checkpoints" / "sweep"


class Hidden:
    """What an experiment reads, and no folder records."""

    _value = 1
    _calls = None


@pytest.fixture
def calls(monkeypatch):
    monkeypatch.setattr(Hidden, "_calls", [])
    return Hidden._calls


@pytest.fixture
def long_runs(monkeypatch):
    monkeypatch.setattr("fastrl.experiments._resuming._SECONDS_TO_REPEAT", 0)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.npz")}


def draw(seed, scale=1):
    if os.environ.get("TROUBLE"):
        raise KeyError("out of luck")
    return scale * np.random.default_rng(seed).random()


def widths(seed, layers):
    layers.append(2)
    return seed + layers[0]


def add(seed, k):
    Hidden._calls.append((k, seed))
    return seed + k


def add_edited(seed, k):
    Hidden._calls.append((k, seed))
    return k + seed


def test_each_run_has_its_own_settings(tmp_path):
    def grow(seed, layers, same):
        layers.append(2)
        return len(same)

    layers = [64]
    runs = sweep(grow, seeds=3, settings=[{"layers": layers, "same": layers}], folder=tmp_path)
    assert runs.stack().tolist() == [2] * 3
    assert layers == [64]
    assert len(load(tmp_path).where(layers=[64])) == 3


@pytest.mark.parametrize("name", ["FrozenLake-v1", "CliffWalking", "CartPole"])
def test_an_environment_as_a_setting_resumes_and_is_checked(tmp_path, monkeypatch, name):
    def experiment(seed, env):
        return fastrl.search.ARS(env, time_limit=9, seed=seed).learn(1).steps * Hidden._value

    env = (gymnasium if "-" in name else fastrl.envs).make(name)
    go = functools.partial(sweep, experiment, seeds=2, settings={"env": [env]}, folder=tmp_path)
    assert go()[0].seconds == go()[0].seconds
    before = contents(tmp_path)
    monkeypatch.setattr(Hidden, "_value", 2)
    with pytest.raises(ValueError, match="does not repeat"):
        go()
    assert contents(tmp_path) == before


def test_what_is_safe_to_share_is_shared_and_what_cannot_be_copied_is_refused():
    def identities(seed, env=None, **settings):
        return [id(value) for value in settings.values()]

    guarded = {"lock": threading.Lock(), "count": 0}
    shared = {"table": np.broadcast_to(0.0, 9), "lock": threading.Lock(), "library": np}
    shared |= {"function": lambda: guarded, "task": fastrl.envs.make("CliffWalking")}
    runs = sweep(identities, seeds=1, settings=[shared, shared | {"env": Rebuilt()}])
    assert runs.stack().tolist() == [identities(0, **shared)] * 2
    with pytest.raises(TypeError, match=r"state: cannot be copied.* give a function"):
        sweep(
            lambda seed, state: state.update(count=1) or 0, seeds=1, settings=[{"state": guarded}]
        )


class Rebuilt(gymnasium.Env, gymnasium.utils.EzPickle):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self):
        gymnasium.utils.EzPickle.__init__(self)
        self.prize = 1.0

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, self.prize, True, False, {}


def prize(seed, config):
    return config.env.prize


@pytest.mark.parametrize("processes", [False, True])
def test_an_edit_that_pickling_would_lose_reaches_every_run(processes):
    usual, edited = Rebuilt(), Rebuilt()
    edited.prize = 5.0
    settings = {"config": [types.SimpleNamespace(env=env) for env in (usual, edited)]}
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        where = {"seeds": 1, "executor": pool if processes else None}
        assert sweep(prize, settings=settings, **where).stack().tolist() == [1, 5]
        runs = train(fastrl.QLearning, edited, steps=1, discount=1, **where)
    assert runs[0]["episode_returns"] == 5


def test_an_environment_of_another_interface_is_only_copied(monkeypatch):
    monkeypatch.setattr(Rebuilt, "reset", lambda self, **_: None)
    runs = sweep(lambda seed, env: env.prize, seeds=1, settings={"env": [Rebuilt()]})
    assert runs.stack().tolist() == [1]


@pytest.mark.parametrize("links", [True, False])
@pytest.mark.parametrize("rival", [1, 2])
def test_a_run_that_another_sweep_stores_first_is_kept(tmp_path, monkeypatch, rival, links):
    def overtaken(seed):
        sweep(lambda seed: rival, seeds=1, folder=tmp_path)
        return 1

    def no_links(*_):
        raise PermissionError

    if not links:
        monkeypatch.setattr(pathlib.Path, "hardlink_to", no_links)
    if rival == 1:
        sweep(overtaken, seeds=1, folder=tmp_path)
    else:
        with pytest.raises(SweepError, match="another sweep has written"):
            sweep(overtaken, seeds=1, folder=tmp_path)
    assert load(tmp_path).stack().tolist() == [rival]
    assert len(os.listdir(tmp_path)) == 1


def test_a_released_folder_with_misrecorded_settings_loses_nothing(tmp_path):
    shutil.copytree(MUTATED, tmp_path, dirs_exist_ok=True)
    go = functools.partial(sweep, settings={"layers": [[64]]}, folder=tmp_path)
    with pytest.raises(ValueError, match="does not repeat"):
        go(lambda seed, layers: 0, seeds=2)
    assert go(widths, seeds=3).stack().tolist() == [64, 65, 66]
    assert contents(MUTATED).items() < contents(tmp_path).items()
    assert len(load(tmp_path)) == 3


@pytest.mark.parametrize("stored", [0.5, 1.0, (1, 2), np.float64(2.5), float("inf"), "text", None])
def test_new_settings_are_checked_against_a_stored_choice(tmp_path, monkeypatch, stored):
    def experiment(seed, k):
        return [len(str(k)), isinstance(k, tuple), Hidden._value]

    go = functools.partial(sweep, experiment, seeds=2, folder=tmp_path)
    go(settings={"k": [stored]})
    with monkeypatch.context() as patch:
        patch.setattr(Hidden, "_value", 2)
        with pytest.raises(ValueError, match="does not repeat"):
            go(settings={"k": [7]})
    go(settings={"k": [7]})
    assert len(load(tmp_path)) == 4


def test_objects_must_be_given_again_to_be_checked(tmp_path):
    go = functools.partial(sweep, lambda seed, k: k.sum(), seeds=1, folder=tmp_path)
    go(settings={"k": [np.eye(2)]})
    with pytest.raises(ValueError, match="Include one of those choices"):
        go(settings={"k": [np.eye(3)]})
    assert go(settings={"k": [np.eye(2), np.eye(3)]}).stack().tolist() == [2, 3]


def test_a_stored_setting_that_has_become_an_option_is_refused(tmp_path):
    go = functools.partial(train, fastrl.QLearning, "CliffWalking", seeds=1, steps=9)
    go(settings={"epsilon": [0.1]}, discount=0.9, folder=tmp_path)
    with pytest.raises(ValueError, match="does not repeat"):
        go(settings={"initial": [1]}, epsilon=0.3, discount=0.9, folder=tmp_path)


def test_other_choices_are_checked_only_when_runs_are_added(tmp_path, calls):
    def repeated(experiment, seeds):
        calls.clear()
        sweep(experiment, seeds=seeds, settings={"k": [1]}, folder=tmp_path)
        return sorted(calls)

    sweep(add, seeds=2, settings={"k": [1, 2]}, folder=tmp_path)
    before = contents(tmp_path)
    assert repeated(add_edited, 2) == [(1, 0), (1, 1)]
    with pytest.raises(ValueError, match=r"\{'k': 2\} now gives another"):
        repeated(lambda seed, k: seed + 1, 3)
    assert repeated(add_edited, 3) == [(1, 0), (1, 1), (1, 2), (2, 0), (2, 1)]
    assert before.items() < contents(tmp_path).items()


def test_filling_a_cache_is_not_an_edit(tmp_path):
    cache = {}
    for k in 3, 4, 5:
        sweep(lambda seed, k: cache.setdefault(k, k), seeds=2, settings={"k": [k]}, folder=tmp_path)
    assert load(tmp_path).stack().tolist() == [3, 3, 4, 4, 5, 5]


@pytest.mark.parametrize("as_default", [False, True])
def test_long_runs_are_refused_once_a_function_holds_other_data(tmp_path, long_runs, as_default):
    data = np.arange(30)
    experiment = (lambda seed, data=data: data[seed]) if as_default else lambda seed: data[seed]
    for _ in range(2):
        sweep(experiment, seeds=30, folder=tmp_path)
    data[17] += 100
    with pytest.raises(ValueError, match="another 'experiment'"):
        sweep(experiment, seeds=30, folder=tmp_path)


def test_long_runs_resume_though_a_factory_s_product_holds_a_clock(tmp_path, long_runs):
    def make():
        env = gymnasium.make("CliffWalking")
        env.unwrapped.made_at = time.perf_counter()
        return env

    for seeds in 3, 4:
        runs = train(fastrl.SARSA, make, discount=1, steps=5, seeds=seeds, folder=tmp_path)
    assert len(runs) == 4


def test_long_runs_resume_after_an_upgrade(tmp_path, monkeypatch, calls, long_runs):
    go = functools.partial(sweep, settings={"k": [1]}, folder=tmp_path)
    go(add, seeds=4)
    calls.clear()
    monkeypatch.setattr("fastrl.experiments._folder.fastrl_version", lambda: "99")
    with pytest.raises(ValueError, match="another 'experiment'"):
        go(lambda seed, k: 0, seeds=5)
    go(add, seeds=5)
    assert calls[1:] == [(1, 4)]


def double(x):
    return 2 * x


def objects():
    return [double, lambda x: x + 10, lambda x: x + 20, fastrl.schedules.linear(8, 0, steps=8)]


def of_objects(seed, k):
    return k(seed)


@pytest.mark.parametrize("accept_changes", [False, True])
def test_the_releases_runs_on_functions_are_found_by_their_results(tmp_path, accept_changes):
    shutil.copytree(OBJECTS, tmp_path, dirs_exist_ok=True)
    stored = {run.seconds for run in load(tmp_path)}
    settings = {"k": [lambda x: x + 30, *objects()[::-1]]}
    for _ in range(2):
        runs = sweep(
            of_objects, seeds=3, settings=settings, folder=tmp_path, accept_changes=accept_changes
        )
        assert runs.stack().tolist() == [k(seed) for k in settings["k"] for seed in range(3)]
        assert stored < {run.seconds for run in runs}
    assert [len(group) for group in load(tmp_path).groups()] == [3] * 5
    assert len(load(tmp_path).where(k=objects()[-1])) == 3


def test_after_an_upgrade_a_common_result_does_not_identify_a_setting(tmp_path, monkeypatch):
    go = functools.partial(sweep, of_objects, seeds=4, folder=tmp_path, accept_changes=True)
    go(settings={"k": [lambda seed: 500]})
    monkeypatch.setattr("fastrl.experiments._folder.fastrl_version", lambda: "99")
    runs = go(settings={"k": [lambda seed: 500 if seed else 9]})
    assert runs.stack().tolist() == [9, 500, 500, 500]


def test_other_data_are_another_choice_even_if_a_seed_agrees(tmp_path, long_runs):
    go = functools.partial(sweep, of_objects, seeds=[1], folder=tmp_path)
    slow, fast = (fastrl.schedules.lookup([5, 5, last], by="steps") for last in (4, 0))
    go(settings={"k": [slow, double]})
    go(settings={"k": [fast, double]})
    assert len(load(tmp_path).groups()) == 3


def test_long_runs_with_other_data_are_refused_though_their_results_agree(tmp_path, long_runs):
    def go(env="CliffWalking", learner=fastrl.QLearning, **changes):
        options = {"steps": 1, "discount": 0.9, "epsilon": 0} | changes
        return train(learner, env, seeds=5, folder=tmp_path, **options)[0]

    assert go().seconds == go().seconds
    changes = {"env": fastrl.envs.make("CliffWalking", time_limit=7), "learner": fastrl.SARSA}
    for name, value in (changes | {"steps": 2, "discount": 0.5, "initial": 1}).items():
        with pytest.raises(ValueError, match=f"holds runs with another '{name}'"):
            go(**{name: value})


def test_long_runs_of_the_release_resume(tmp_path, long_runs):
    shutil.copytree(MUTATED, tmp_path, dirs_exist_ok=True)
    assert len(sweep(widths, seeds=3, settings={"layers": [[64]]}, folder=tmp_path)) == 3


def test_runs_of_another_experiment_are_not_passed_off_as_this_one_s(tmp_path):
    def go(env="CliffWalking", **changes):
        options = {"steps": 50, "discount": 0.9} | changes
        return train(fastrl.QLearning, env, seeds=1, folder=tmp_path, **options)[0]

    first = go()
    assert go().seconds == first.seconds
    for change in {"steps": 60}, {"env": "FourByThree"}, {"measure": id}:
        with pytest.raises(ValueError, match="does not repeat"):
            go(**change)
    assert go(steps=60, accept_changes=True)["steps"] == 50


def test_an_edit_that_changes_one_seed_is_found_at_once_or_by_resuming(tmp_path, monkeypatch):
    def go(experiment, **options):
        return sweep(experiment, seeds=4, folder=tmp_path, **options)

    def edited(seed, scale=1):
        return draw(seed) + (seed == 2)

    first = go(draw)
    assert go(lambda seed: draw(seed))[0].seconds == first[0].seconds
    with pytest.raises(ValueError, match=r"seed 2 of .* now gives another 'score'"):
        go(edited)
    with pytest.raises(ValueError, match="now fails with TypeError"):
        go(lambda seed, scale: 0, settings={"scale": [2]})
    monkeypatch.setattr("fastrl.experiments._resuming._SECONDS_TO_REPEAT", 0)
    edited.__name__ = edited.__qualname__ = "draw"  # As if that had been edited in place.
    with pytest.raises(ValueError, match="seed 2 of"):  # Each call draws it with probability 1/3.
        list(map(go, [edited] * 60))


CHANGED = {
    "not seed 0": lambda seed, rate: seed * Hidden._value,
    "one choice": lambda seed, rate: draw(seed) * (Hidden._value if rate == 2 else 1),
    "the only loss": lambda seed, rate: seed != 1 or Hidden._value > 1,
    "some at a cap": lambda seed, rate: min(9, 9 * seed / Hidden._value**2),
    "the last bit": lambda seed, rate: [1e300, seed, 1 + Hidden._value * 2.0**-52],
    "a NaN": lambda seed, rate: [seed, np.nan if Hidden._value == 1 else 0],
    "a shape": lambda seed, rate: np.full(Hidden._value, seed),
    "a new result": lambda seed, rate: dict.fromkeys("ab"[: Hidden._value], seed),
}


@pytest.mark.usefixtures("long_runs")
@pytest.mark.parametrize("experiment", CHANGED.values(), ids=CHANGED)
def test_a_hidden_change_is_refused_before_anything_is_written(tmp_path, monkeypatch, experiment):
    go = functools.partial(sweep, experiment, settings={"rate": [1, 2]}, folder=tmp_path)
    first = go(seeds=5)
    assert [run.seconds for run in go(seeds=5)] == [run.seconds for run in first]
    before = contents(tmp_path)
    monkeypatch.setattr(Hidden, "_value", 2)
    for seeds in 5, 7, [8]:
        with pytest.raises(ValueError, match="does not repeat"):
            go(seeds=seeds)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("processes", [False, True])
def test_a_change_to_what_a_factory_makes_is_refused(tmp_path, monkeypatch, processes):
    def make():
        return gymnasium.make("FrozenLake-v1", max_episode_steps=int(os.environ["LIMIT"]))

    def go(limit):
        monkeypatch.setenv("LIMIT", limit)
        options = {"seeds": 2, "episodes": 9, "discount": 0.9, "folder": tmp_path}
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            return train(fastrl.QLearning, make, executor=pool if processes else None, **options)

    assert go("3")[1].seconds == go("3")[1].seconds
    with pytest.raises(ValueError, match="holds runs"):
        go("2")


@pytest.mark.parametrize(("levels", "repeated"), [(99, 1), (2, 3)])
def test_resuming_repeats_few_long_runs_of_each_choice(
    tmp_path, calls, long_runs, levels, repeated
):
    def experiment(seed, rate):
        Hidden._calls.append((rate, seed))
        return seed % levels

    sweep(experiment, seeds=6, settings={"rate": [0, 1, 2]}, folder=tmp_path)
    calls.clear()
    sweep(experiment, seeds=7, settings={"rate": [1, 2]}, folder=tmp_path)
    assert sorted(rate for rate, seed in set(calls) if seed < 6) == sorted([1, 2] * repeated)
    assert len(calls) == 2 * repeated + 2


def test_runs_that_depend_on_more_than_their_seed_can_be_claimed(tmp_path, calls):
    def experiment(seed):
        Hidden._calls.append(seed)
        return {"score": seed, "clock": len(Hidden._calls)}

    first = sweep(experiment, seeds=2, folder=tmp_path).stack("clock")
    with pytest.raises(ValueError, match=r"another 'clock'.* seed alone.* accept_changes=True"):
        sweep(experiment, seeds=3, folder=tmp_path)
    claimed = sweep(experiment, seeds=3, folder=tmp_path, accept_changes=True)
    assert claimed.stack("clock").tolist() == [*first, 4]


def test_runs_are_not_returned_if_their_repeat_fails(tmp_path, monkeypatch):
    sweep(draw, seeds=3, folder=tmp_path)
    monkeypatch.setenv("TROUBLE", "raise all")
    with pytest.raises(SweepError, match=r"was run again to confirm.*out of luck") as caught:
        sweep(draw, seeds=4, folder=tmp_path)
    assert (len(caught.value.runs), len(load(tmp_path))) == (0, 3)


def test_a_released_folder_is_extended_and_left_as_it_was(tmp_path):
    shutil.copytree(KEPT, tmp_path, dirs_exist_ok=True)
    go = functools.partial(
        sweep, lambda seed, epsilon: {"steps": 5}, settings={"epsilon": [0.2]}, folder=tmp_path
    )
    with pytest.raises(ValueError, match="holds runs"):
        go(seeds=[7, 8])
    assert go(seeds=[7, 8], accept_changes=True).stack("steps").tolist() == [1000, 5]
    assert contents(KEPT).items() < contents(tmp_path).items()
