"""The C functions give what their namesakes in Python do. tests/native has their bad arguments."""

import ctypes as c
import inspect
import pathlib
import re

import numpy as np
import pytest
from scipy import sparse

import fastrl
from fastrl import deep, updates

HEADER = pathlib.Path(fastrl.get_include(), "fastrl.h").read_text()
POINTER = c.c_void_p


def fields(library, *values):
    """A struct of these, which keeps its arrays alive."""
    kinds = {int: c.c_int64, float: c.c_double}
    struct = library.struct(**{f"_{i}": kinds.get(type(x), POINTER) for i, x in enumerate(values)})
    made = struct(*(x.ctypes.data if isinstance(x, np.ndarray) else x for x in values))
    made.arrays = values
    return made


@pytest.mark.parametrize("dense", [True, False])
def test_a_model_has_pythons_solution(library, dense):
    rng, (states, actions) = np.random.default_rng(0), (60, 4)
    rows = rng.random((states * actions, states)) * (dense | (rng.random(states) < 0.2))
    rows /= rows.sum(1, keepdims=True)
    rewards = rng.normal(size=(states, actions)) * 10.0 ** rng.integers(-3, 6, (states, 1))
    rewards[::3, 1:3] = -np.inf
    csr = sparse.csr_array(rows)
    outcomes = csr.data, csr.indptr.astype(np.int64), csr.indices.astype(np.int64)
    outcomes = (rows, None, None) if dense else outcomes
    arrays = fields(library, states, actions, rewards, outcomes[0].size, *outcomes, None)

    python = fastrl.MDP(rows.reshape(states, actions, states), rewards)
    expected = fastrl.solve(python, discount=0.999)
    for mdp in library.create("mdp_create", arrays), POINTER(python.handle):
        values, policy = np.zeros(states), np.zeros(states, np.int64)
        library.call("mdp_solve", mdp, 0.999, 0.0, values, policy, states, None)
        np.testing.assert_allclose(values, expected.values, 1e-8)
        np.testing.assert_array_equal(policy, expected.policy)


def test_returns_have_pythons_bits(library):
    rng = np.random.default_rng(0)
    rewards, values, next_values, ratios = 2 * rng.random((4, 50, 7))
    terminated, truncated = rng.random((2, 50, 7)) < 0.1
    rollout = fields(library, 50, 7, rewards, next_values, terminated, truncated, values, ratios)
    ends = {"terminated": terminated, "truncated": truncated, "discount": 0.9}
    traced = ends | {"trace_decay": 0.8}
    expected = [
        (updates.discounted_returns(rewards, next_values, **ends), None),
        (updates.n_step_returns(rewards, next_values, **ends, n_step=3), None),
        (updates.lambda_returns(rewards, next_values, **traced), None),
        (None, updates.gae(rewards, values, next_values, **traced)),
        updates.vtrace(rewards, values, next_values, ratios, **traced, max_ratio=1.5),
    ]
    for kind, results in enumerate(expected):
        found = [None if array is None else np.zeros((50, 7)) for array in results]
        library.call("returns", rollout, fields(library, kind, 0.9, 0.8, 3, 1.5, 1.0), *found, 350)
        np.testing.assert_equal(found, list(results))


def reset(copy):
    copy.observation[0] = copy.normal(copy.random)


def step(copy):
    copy.observation[0] = copy.state[0] = copy.normal(copy.random) + copy.action[0]
    copy.reward = -abs(copy.state[0])


@pytest.mark.parametrize(("name", "steps"), [("PPO", 4096), ("DQN", 1500), ("SAC", 5004)])
def test_a_learner_has_pythons_options_and_defaults(library, c_env, tmp_path, name, steps):
    actions = [2] if name == "DQN" else ([-1], [1])
    env = c_env(reset, step, ([-9], [9]), actions, time_limit=10)

    def learned(options):
        learner = library.create("learner_create", name, env, 0.9, *library.options(options))
        library.call("learner_learn", learner, steps)
        library.call("policy_save", library.create("learner_export", learner), str(tmp_path / "p"))
        return (tmp_path / "p").read_bytes()

    parameters = inspect.signature(getattr(deep, name)).parameters
    defaults = [(key, given.default) for key, given in parameters.items()]
    options = [(key, x) for key, value in defaults for x in np.ravel(value)]
    options = [(key, x) for key, x in options if isinstance(x, np.number | np.bool_)]
    if name == "DQN":
        options += [("epsilon", 1), ("epsilon_end", 0.1), ("epsilon_steps", 5000)]
        assert repr(parameters["epsilon"].default) == repr(
            fastrl.schedules.linear(1, 0.1, steps=5000)
        )
    assert len(options) > 12
    assert learned([*options, ("seed", 3)]) == learned([("seed", 3)])

    with pytest.raises(RuntimeError, match="is not an option") as raised:
        learned([("typo", 0)])
    known = set(raised.value.args[1].partition("takes ")[2].split(", "))
    assert set(parameters) - known <= {
        "env",
        "discount",
        "convolutions",
        "channels",
        "activation",
        "loss",
    }


def test_the_table_keeps_the_places_of_version_1():
    table = HEADER[
        HEADER.index("  int32_t version;\n  const char*") : HEADER.index("} fastrl_api;")
    ]
    assert re.findall(r"\(\*(\w+)\)", table)[:10] == [
        *("last_error", "q_update", "q_update_batch", "replay_size", "replay_add", "replay_sample"),
        *("replay_update_priorities", "rule_update", "bellman", "solve_dare"),
    ]
