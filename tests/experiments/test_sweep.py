import functools
import itertools
import multiprocessing
import operator
import os
import pathlib
import pickle
import subprocess
import sys
import threading
import time
import types
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import gymnasium
import numpy as np
import pytest

import fastrl
from fastrl import experiments
from fastrl.experiments import SweepError, sweep, train
from fastrl.experiments._identity import digest

KEPT = pathlib.Path(__file__).parents[1] / "checkpoints" / "sweep"


def forked(processes):
    return ProcessPoolExecutor(processes, multiprocessing.get_context("fork"))


def draw(seed, scale=1, shift=0):
    """The environment variable stands for trouble from outside, which leaves the code as it is."""
    trouble, _, victim = os.environ.get("TROUBLE", "").partition(" ")
    if victim in (str(seed), "all"):
        if trouble == "die":
            os._exit(1)
        raise KeyError("out of luck")
    return scale * np.random.default_rng(seed).random() + shift


def test_every_seed_meets_every_choice_in_order():
    runs = sweep(draw, seeds=[5, 2], settings={"scale": np.array([1, 3]), "shift": (0, 0.5)})
    plan = list(itertools.product([1, 3], [0, 0.5], [5, 2]))
    assert [(*run.settings.values(), run.seed) for run in runs] == plan
    assert runs.stack().tolist() == [draw(seed, scale, shift) for scale, shift, seed in plan]
    assert runs.where(scale=3.0, shift=0.5).stack().tolist() == runs[-2:].stack().tolist()
    assert [len(group) for group in runs.groups()] == [2] * 4
    assert runs[0].versions["numpy"] == np.__version__
    assert len(pickle.loads(pickle.dumps(runs))) == 8
    with pytest.raises(ValueError, match="no run has"):
        runs.where(scale=2)


@pytest.mark.parametrize("kind", ["compiled", "gymnasium", "factory"])
def test_results_do_not_depend_on_where_they_ran(kind, set_threads):
    def make():
        return "CliffWalking" if kind == "compiled" else gymnasium.make("FrozenLake-v1")

    def alone(epsilon, seed):
        return fastrl.QLearning(make(), discount=0.9, epsilon=epsilon, seed=seed).learn(400)

    expected = [alone(epsilon, seed) for epsilon in (0.1, 0.9) for seed in range(2)]
    set_threads(3)
    with forked(2) as processes:
        for executor in None, processes:
            runs = train(
                fastrl.QLearning,
                make if kind == "factory" else make(),
                seeds=2,
                steps=400,
                discount=0.9,
                settings={"epsilon": [0.1, 0.9]},
                measure=operator.attrgetter("q"),
                executor=executor,
            )
            for run, agent in zip(runs, expected, strict=True):
                np.testing.assert_array_equal(run["score"], agent.q)
                np.testing.assert_array_equal(run["episode_lengths"], agent.episode_lengths)


def test_one_failure_loses_no_other_run_and_only_it_is_added(tmp_path, monkeypatch):
    monkeypatch.setenv("TROUBLE", "raise 1")
    with pytest.raises(SweepError, match=r"1 of 4 runs failed, first seed 1 .*luck") as caught:
        sweep(draw, seeds=4, folder=tmp_path)
    error = pickle.loads(pickle.dumps(caught.value))
    assert [run.seed for run in error.runs] == [run.seed for run in experiments.load(tmp_path)]
    assert [run.seed for run in error.runs] == [0, 2, 3]
    assert isinstance(error.failures[0][2], KeyError)

    monkeypatch.delenv("TROUBLE")
    resumed = sweep(draw, seeds=4, folder=tmp_path)
    assert [run.seconds for run in resumed if run.seed != 1] == [run.seconds for run in error.runs]
    assert resumed.stack().tolist() == [draw(seed) for seed in range(4)]


def test_a_sweep_resumes_after_its_processes_die(tmp_path, monkeypatch):
    monkeypatch.setenv("TROUBLE", "die 3")
    with forked(1) as process, pytest.raises(SweepError) as caught:
        sweep(draw, seeds=6, folder=tmp_path, executor=process)
    assert len(caught.value.runs) == 3
    monkeypatch.delenv("TROUBLE")
    assert len(sweep(draw, seeds=6, folder=tmp_path)) == 6


def test_ctrl_c_stops_the_learners_and_keeps_what_had_finished(tmp_path, interrupt, set_threads):
    def learner(env, seed):
        idle = types.SimpleNamespace(learn=lambda steps: None, episode_returns=[])
        return idle if seed < 2 else fastrl.QLearning(env, discount=0.9, seed=seed)

    set_threads(2)
    before = set(threading.enumerate())
    mdp = fastrl.MDP([[[1.0]]], [[0.0]])
    interrupt(lambda: train(learner, mdp, seeds=50, steps=10**15, folder=tmp_path), after=0.5)
    for thread in set(threading.enumerate()) - before:
        thread.join(10)
        assert not thread.is_alive()
    assert {run.seed for run in experiments.load(tmp_path)} == {0, 1}


def test_a_run_that_outlasts_ctrl_c_is_kept(tmp_path, interrupt):
    with ThreadPoolExecutor(1) as thread:
        slow = functools.partial(sweep, lambda seed: time.sleep(0.5) or seed, folder=tmp_path)
        interrupt(lambda: slow(seeds=9, executor=thread))
    assert len(experiments.load(tmp_path)) == 1


def test_no_worker_outlives_its_sweep(set_threads):
    set_threads(8)
    before = set(threading.enumerate())
    for _ in range(20):
        sweep(draw, seeds=8)
        assert set(threading.enumerate()) <= before


def count_threads(seed):
    return fastrl.get_num_threads()


def test_the_processes_of_a_pool_share_the_threads(set_threads):
    set_threads(5)
    with forked(2) as processes:
        assert sweep(count_threads, seeds=3, executor=processes).stack().tolist() == [2] * 3
    assert fastrl.get_num_threads() == 5


@pytest.mark.parametrize("name", ["CliffWalking", "CartPole", "FrozenLake-v1"])
def test_a_sweep_resumes_on_a_used_environment_and_another_executor(tmp_path, name):
    env = (gymnasium if "-" in name else fastrl.envs).make(name)
    go = functools.partial(train, fastrl.search.ARS, env, episodes=1, time_limit=9, folder=tmp_path)
    (first,) = go(seeds=1)
    fastrl.search.ARS(env, time_limit=9).learn(1)
    with forked(1) as process:
        assert go(seeds=2, executor=process)[0].seconds == first.seconds


def test_no_run_sees_another_s_change_to_an_option():
    def learner(env, seed, notes):
        notes.append(seed)
        return fastrl.QLearning(env, discount=0.9, initial=len(notes), seed=seed)

    runs = train(learner, "CliffWalking", seeds=3, steps=1, notes=[], measure=lambda a: a.q.max())
    assert runs.stack().tolist() == [1, 1, 1]


SCRIPT = """
import dataclasses, functools, threading, gymnasium, numba, numpy as np, fastrl
from fastrl.experiments._identity import digest
@dataclasses.dataclass
class Config:
    width: int = 8
@numba.njit
def helper(x):
    return x
def scaled(rate):
    def scale(x, names={"a", "b", "c"}):
        return rate * x
    return scale
envs = [fastrl.envs.make("CartPole", force=3), fastrl.envs.make("CliffWalking")]
envs += [gymnasium.make("FrozenLake-v1")]
schedule = functools.partial(fastrl.schedules.linear(1, 0, steps=9))
code = helper, scaled(0.5), lambda x: x + 1
identity = digest([Config(), np.eye(2), threading.Lock(), envs, schedule, code])
"""


def test_a_setting_has_one_identity_in_every_process_and_other_data_have_another():
    def identity(script):
        namespace = {"__name__": "__main__"}
        exec(script, namespace)
        return namespace["identity"]

    command = [sys.executable, "-c", SCRIPT + "print(identity)"]
    assert subprocess.check_output(command, text=True).strip() == identity(SCRIPT)
    edits = ["0.5|0.6", "= 8|= 9", "helper|other", "x + 1|x - 1", "eye(2|eye(3", "force=3|force=4"]
    edits += ['"c"|"d"', "steps=9|steps=8", '"CliffWalking"|"CliffWalking", time_limit=7']
    scripts = [SCRIPT, *(SCRIPT.replace(*edit.split("|")) for edit in edits)]
    assert len(set(map(identity, scripts))) == len(scripts)
    assert digest(np.arange(9)[::2]) == digest(np.arange(0, 9, 2))


@pytest.mark.slow
def test_an_environment_of_a_users_functions_has_one_identity_in_every_process():
    script = """
import fastrl
from fastrl.experiments._identity import digest
def reset(state, rng):
    state[0] = 0
def step(state, action, rng):
    return 1.0, True
identity = digest(fastrl.envs.from_functions(reset, step, observations=1, actions=1))
"""
    namespace = {"__name__": "__main__"}
    exec(script, namespace)
    command = [sys.executable, "-c", script + "print(identity)"]
    assert subprocess.check_output(command, text=True).strip() == namespace["identity"]


def test_settings_and_names_of_any_kind_stay_inside_the_folder(tmp_path, monkeypatch):
    def experiment(seed, rate):
        return {"../fastrl": draw(seed), "fastrl": [1, 2]}

    rates = ["../../x", (1, 2), fastrl.schedules.linear(1, 0, steps=9), np.eye(2), fastrl.SARSA]
    folder = tmp_path / "new" / "runs"
    sweep(experiment, seeds=1, settings={"rate": rates}, folder=folder)
    monkeypatch.setenv("TROUBLE", "raise all")
    again = sweep(experiment, seeds=1, settings={"rate": rates}, folder=folder, accept_changes=True)
    assert all(run.settings["rate"] is rate for run, rate in zip(again, rates, strict=True))
    assert {path.parent for path in tmp_path.rglob("*.npz")} == {folder}
    for rate in rates:
        assert experiments.load(folder).where(rate=rate).stack("fastrl").tolist() == [[1, 2]]


def test_a_kept_run_loads_and_a_damaged_one_is_named(tmp_path):
    (run,) = experiments.load(KEPT)
    assert (run.seed, run.settings, run["steps"]) == (7, {"epsilon": 0.2}, 1000)
    (path,) = KEPT.iterdir()
    (tmp_path / path.name).write_bytes(path.read_bytes()[:-50])
    with pytest.raises(ValueError, match=f"{path.name}: is damaged"):
        sweep(draw, seeds=1, folder=tmp_path)


def test_it_shows_progress_and_works_after_fork(capsys, in_fork):
    runs = sweep(draw, seeds=3, progress=True)
    assert "100%" in capsys.readouterr().err
    assert in_fork(lambda: sweep(draw, seeds=3)).stack().tolist() == runs.stack().tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seeds": 0}, "seeds: "),
        ({"seeds": 10**15}, "seeds: "),
        ({"seeds": itertools.count()}, "seeds: "),
        ({"seeds": [1, 1]}, "seeds: 1 is given twice"),
        ({"settings": {"scale": 2}}, "settings: scale must be a list"),
        ({"settings": {"scale": [1, 1.0]}}, "settings: .* is given twice"),
        ({"settings": {"scale": []}}, "settings: must leave"),
        ({"settings": {"seed": [1]}}, "settings: must not include the seed"),
        ({"settings": dict.fromkeys("abcdefgh", range(99))}, "settings: must be at most"),
        ({"settings": [3]}, "settings: must be a dict"),
        ({"executor": 4}, "executor: "),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sweep(draw, **{"seeds": 2} | options)


def test_a_result_that_is_no_number_fails_its_run():
    with pytest.raises(SweepError, match="score: must hold real numbers"):
        sweep(lambda seed: None, seeds=1)
