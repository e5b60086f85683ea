"""Runs that change their settings, and folders that outlive edits and upgrades."""

import functools
import os
import pathlib
import shutil
import threading

import gymnasium
import numpy as np
import pytest

import fastrl
from fastrl.experiments import SweepError, load, sweep, train

# Written by version 0.1.0, whose headers hold the layers as `widths` had left them.
MUTATED = pathlib.Path(__file__).parent / "mutated_settings"


class Hidden:
    """What no fingerprint sees."""

    _value = 1
    _calls = None


@pytest.fixture
def calls(monkeypatch):
    monkeypatch.setattr(Hidden, "_calls", [])
    return Hidden._calls


@pytest.fixture
def long_runs(monkeypatch):
    monkeypatch.setattr("fastrl.experiments._ledger._MOST_SECONDS_TO_REPEAT", 0)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.npz")}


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


def test_what_is_read_only_or_cannot_be_copied_is_shared_but_must_not_change():
    table, guarded = np.broadcast_to(0.0, 9), {"lock": threading.Lock(), "count": 0}
    choice = {"data": table, "state": guarded}
    runs = sweep(lambda seed, data, state: [id(data), id(state)], seeds=1, settings=[choice])
    assert runs.stack().tolist() == [[id(table), id(guarded)]]
    with pytest.raises(SweepError, match="state: cannot be copied"):
        sweep(lambda seed, data, state: state.update(count=1) or 0, seeds=1, settings=[choice])


class Rebuilt(gymnasium.Env, gymnasium.utils.EzPickle):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self):
        gymnasium.utils.EzPickle.__init__(self)
        self.prize = 1.0

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, self.prize, True, False, {}


def test_an_edit_that_a_copy_would_lose_is_refused():
    env = Rebuilt()
    go = functools.partial(sweep, lambda seed, env: env.prize, seeds=1, settings={"env": [env]})
    assert go().stack().tolist() == [1]
    env.prize = 5.0
    with pytest.raises(ValueError, match="copy behaves differently"):
        go()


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


def test_an_edit_is_confirmed_once_and_only_as_far_as_needed(tmp_path, calls):
    def repeated(experiment, seeds):
        calls.clear()
        sweep(experiment, seeds=seeds, settings={"k": [1]}, folder=tmp_path)
        return sorted(calls)

    sweep(add, seeds=2, settings={"k": [1, 2]}, folder=tmp_path)
    before = contents(tmp_path)
    assert repeated(add_edited, 2) == [(1, 0), (1, 1)]
    assert repeated(add_edited, 2) == [(1, 1)]
    with pytest.raises(ValueError, match=r"\{'k': 2\} now gives another"):
        repeated(lambda seed, k: seed + 1, 3)
    assert repeated(add_edited, 3) == [(1, 1), (1, 2), (2, 0), (2, 1)]
    assert repeated(add_edited, 3) == [(1, 2)]
    assert before.items() < contents(tmp_path).items()


def test_filling_a_cache_is_not_an_edit(tmp_path, long_runs):
    cache = {}
    for k in 3, 4, 5:
        sweep(lambda seed, k: cache.setdefault(k, k), seeds=2, settings={"k": [k]}, folder=tmp_path)
    assert load(tmp_path).stack().tolist() == [3, 3, 4, 4, 5, 5]


def test_long_runs_resume_after_an_upgrade(tmp_path, monkeypatch, calls, long_runs):
    go = functools.partial(sweep, settings={"k": [1]}, folder=tmp_path)
    go(add, seeds=4)
    calls.clear()
    monkeypatch.setattr("fastrl.experiments._sweep._fastrl_version", lambda: "99")
    with pytest.raises(ValueError, match="does not repeat"):
        go(lambda seed, k: 0, seeds=5)
    go(add, seeds=5)
    assert calls == [(1, 3), (1, 4)]
    with pytest.raises(ValueError, match="holds runs of other code"):
        go(add_edited, seeds=5)


def test_long_runs_of_the_release_resume(tmp_path, long_runs):
    shutil.copytree(MUTATED, tmp_path, dirs_exist_ok=True)
    assert len(sweep(widths, seeds=3, settings={"layers": [[64]]}, folder=tmp_path)) == 3
