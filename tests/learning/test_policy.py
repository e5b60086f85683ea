"""An exported policy acts as its learner does, in every form."""

import ctypes
import pathlib
import pickle
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from fastrl import _core, envs, nn
from fastrl._learning.head import output_map
from fastrl._learning.policy import export
from fastrl.deep import Policy
from fastrl.envs.internal import factored
from fastrl.search import ARS, ES

KEPT = pathlib.Path(__file__).parents[1] / "checkpoints" / "policy_with_parts"
STOCK, DIAL = (
    spaces.Box(3, 9, (2,), np.int64),
    spaces.Box(np.float32([16, -1]), np.float32([26, 5])),
)
OBSERVATIONS = {
    "vector": spaces.Box(-3, 3, (3,)),
    "far from 0": spaces.Box(1e12, 1e12 + 4, (2,), np.float64),
    "image": spaces.Box(0, 255, (5, 5, 3), np.uint8),
    "state": spaces.Discrete(7, start=-2),
    "states": spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [-1, 5]]),
    "categories and quantities": spaces.Tuple([spaces.Discrete(3, start=1), STOCK]),
    "named": spaces.Dict(
        [("z", DIAL), ("a", spaces.Tuple([spaces.Discrete(3, start=4), spaces.MultiBinary(2)]))]
    ),
}
ACTIONS = {
    "choice": spaces.Discrete(4, start=-1),
    "choices": spaces.MultiDiscrete([2, 4, 3], start=[1, 0, -1]),
    "switches": spaces.MultiBinary(3),
    "amounts": DIAL,
    "matrix": spaces.Box(-np.inf, np.inf, (2, 2), np.float64),
    "whole amounts": spaces.Box(np.array([-99, 0]), np.array([99, 2]), dtype=np.int32),
    "both": spaces.Dict(a=DIAL, b=spaces.Discrete(3, start=2), c=STOCK, d=spaces.Discrete(2)),
}
PAIRS = sorted({(name, "amounts") for name in OBSERVATIONS} | {("vector", x) for x in ACTIONS})


class Task(gymnasium.Env):
    """Three steps through random observations."""

    def __init__(self, observations, actions):
        self.observation_space, self.action_space = observations, actions

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.age = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.age += 1
        return self.observation_space.sample(), 0.0, self.age == 3, False, {}


def searcher(env, learner=ES, **options):
    """One with statistics of its observations, and parameters that are not zero."""
    agent = learner(env, directions=4, seed=0, **options).learn(1)
    size = agent.rollouts.size
    agent.parameters = np.random.default_rng(0).normal(0, 2 / size**0.5, size)
    return agent


def samples(space, count=12):
    space.seed(1)
    members = [space.sample() for _ in range(count)]
    return members, concatenate(space, members, create_empty_array(space, count))


def leaves(member):
    if not isinstance(member, dict | tuple):
        return [np.asarray(member)]
    parts = member.values() if isinstance(member, dict) else member
    return [leaf for part in parts for leaf in leaves(part)]


def rows(members):
    return np.array([np.concatenate(leaves(member), axis=None) for member in members])


def on_onnx(policy, path, obs, mask=None):
    runtime = pytest.importorskip("onnxruntime")
    policy.to_onnx(path, masked=mask is not None)
    pytest.importorskip("onnx").checker.check_model(path, full_check=True)
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    feeds = {"obs": obs} | ({} if mask is None else {"mask": mask})
    return runtime.InferenceSession(path, options).run(["action"], feeds)[0]


def on_torch(policy, path, obs, mask=None):
    torch = pytest.importorskip("torch")
    pickled = pickle.dumps(policy.to_torch(masked=mask is not None))
    assert b"fastrl" not in pickled
    return pickle.loads(pickled)(*(torch.tensor(x) for x in (obs, mask) if x is not None)).numpy()


def on_c(policy, path, obs, mask=None):
    library, handle = ctypes.CDLL(_core.__file__), ctypes.c_void_p()
    policy.to_flat(path)
    assert not library.fastrl_policy_load(str(path).encode(), ctypes.byref(handle))
    actions = np.zeros((len(obs), policy._actions.size))
    masks = np.zeros((len(obs), 0), bool) if mask is None else mask
    for arrays in zip(obs.astype(float), masks, actions, strict=True):
        pairs = [(x.ctypes if x.size else None, ctypes.c_int64(x.size)) for x in arrays]
        assert not library.fastrl_policy_act(handle, *(item for pair in pairs for item in pair))
    library.fastrl_policy_destroy(handle)
    assert (actions == actions.astype(policy._actions.dtype)).all(), "they are rounded alike"
    return actions.astype(policy._actions.dtype)


@pytest.fixture(params=[on_onnx, on_torch, on_c])
def converted(request, tmp_path):
    return lambda policy, *inputs: request.param(policy, tmp_path / "policy", *inputs)


def assert_same_actions(found, expected):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [{}, {"learner": ARS, "scale_actions": False, "discrete_boxes": True}],
    ids=["ES", "ARS"],
)
@pytest.mark.parametrize(("observations", "actions"), PAIRS)
def test_it_acts_as_its_learner_on_one_observation_or_a_batch(
    observations, actions, options, tmp_path
):
    env = Task(OBSERVATIONS[observations], ACTIONS[actions])
    agent, (members, batch) = searcher(env, **options), samples(env.observation_space)
    expected = [agent.act(obs) for obs in members]
    agent.export().save(tmp_path / "policy.npz")
    agent.parameters = 0 * agent.parameters
    policy = pickle.loads(pickle.dumps(Policy.load(tmp_path / "policy.npz")))

    found = [policy(obs) for obs in members]
    assert_same_actions(rows(found), rows(expected))
    assert all(type(a) is type(expected[0]) and a in env.action_space for a in found)
    together, space = policy(batch), batch_space(env.action_space, len(members))
    assert together in space
    np.testing.assert_array_equal(rows(iterate(space, together)), rows(found))


@pytest.mark.parametrize(("observations", "actions"), PAIRS)
def test_conversions_take_raw_rows_and_give_actions(observations, actions, converted):
    env = Task(OBSERVATIONS[observations], ACTIONS[actions])
    members, _ = samples(env.observation_space)
    for scaled in (True, False) if actions == "both" else (True,):
        policy = searcher(env, scale_actions=scaled).export()
        assert_same_actions(converted(policy, rows(members)), rows(map(policy, members)))


@pytest.mark.parametrize("activation", ["relu", "tanh", "fourier"])
def test_independent_choices_and_clipped_inputs(activation, converted):
    space = spaces.Tuple([DIAL, spaces.Discrete(3, start=2), spaces.MultiBinary(1)])
    task, counts, _ = factored(envs.Environment(OBSERVATIONS["vector"], space))
    inputs = _core.nn.Inputs([0, 0, 0])
    inputs.centre[:], inputs.scale[:], inputs.limit = [1, 0, -1], [2, 0, 0.5], 1.5
    network = nn.Perceptron([3, 8, sum(counts) + 2], activation=activation, seed=0)
    network.weights = [3 * array for array in network.weights]
    policy, (members, batch) = (
        export(task, inputs, network, output_map(task, True)),
        samples(OBSERVATIONS["vector"], 30),
    )
    masks = np.random.default_rng(0).random((30, 5)) < 0.6
    masks[:, 1] |= ~masks[:, :3].any(axis=1)
    masks[:, 4] |= ~masks[:, 3]

    outputs = network(((batch - inputs.centre) * inputs.scale).clip(-1.5, 1.5))
    scores = np.where(masks, outputs[:, :5], -np.inf)
    dial = ([21, 2] + outputs[:, 5:] * [5, 3]).clip(DIAL.low, DIAL.high)
    expected = np.c_[dial, 2 + scores[:, :3].argmax(1), scores[:, 3:].argmax(1)]
    assert_same_actions(converted(policy, batch, masks), expected)
    assert_same_actions(
        rows(policy(x, mask=m) for x, m in zip(members, masks, strict=True)), expected
    )
    assert_same_actions(np.column_stack(policy(batch, mask=masks)), expected)


def test_a_mask_in_the_observation_is_obeyed(converted):
    observed = spaces.Dict(action_mask=spaces.MultiBinary(12), x=DIAL)
    agent = searcher(Task(observed, spaces.MultiDiscrete([3, 4])))
    policy, (members, batch) = agent.export(), samples(observed)
    expected = rows(map(agent.act, members))
    assert_same_actions(policy(batch), expected)
    assert_same_actions(converted(policy, rows(members), batch["action_mask"] > 0), expected)
    assert policy(members[0], mask=([0, 0, 1], [0, 1, 0, 0])).tolist() == [2, 1]


def test_a_batch_of_masks_comes_by_row_or_by_part():
    task = factored(envs.Environment(4, (2, 2)))[0]
    policy = export(task, _core.nn.Inputs([4]), nn.Perceptron([4, 4], seed=0))
    first, second = np.array([[1, 0], [1, 0]]), np.array([[0, 1], [1, 0]])
    for masks in (first, second), [(first[0], second[0]), (first[1], second[1])]:
        assert policy([0, 3], mask=masks).tolist() == [[0, 1], [0, 0]]
    assert policy(0, mask=(first[0], second[0])) == (0, 1)


def test_a_grid_is_inside_the_policy(converted):
    env = Task(OBSERVATIONS["vector"], DIAL)
    agent = searcher(envs.discretize(env, [4, [0.5], 1]))
    batch = np.r_[samples(env.observation_space)[1], np.float32([[1.5, 0.5, 0]])]
    assert_same_actions(agent.export()(batch), rows(map(agent.act, batch)))
    assert_same_actions(converted(agent.export(), batch), rows(map(agent.act, batch)))


def test_bounds_beneath_clipping_hold():
    agent = searcher(gymnasium.wrappers.ClipAction(Task(OBSERVATIONS["vector"], DIAL)))
    batch = samples(OBSERVATIONS["vector"])[1]
    assert_same_actions(agent.export()(batch), rows(map(agent.act, batch)))


def test_a_kept_file_and_a_kept_pickle_act_as_they_did():
    with np.load(KEPT / "expected.npz") as kept:
        obs = {"z": kept["z"], "a": (kept["category"], kept["switches"])}
        expected = kept["actions"]
    for policy in (
        Policy.load(KEPT / "policy.npz"),
        pickle.loads((KEPT / "policy.pickle").read_bytes()),
    ):
        assert_same_actions(np.column_stack(leaves(policy(obs))), expected)


def test_it_loads_and_acts_without_numba_or_gymnasium(tmp_path):
    policy = searcher(Task(OBSERVATIONS["vector"], ACTIONS["choice"])).export()
    policy.save(tmp_path / "policy.npz")
    script = f"""
import sys, numpy, fastrl
policy = fastrl.deep.Policy.load({str(tmp_path / "policy.npz")!r})
assert policy([1, 2, 3], mask=numpy.ones(4)) == {policy([1, 2, 3])}
assert not {{"numba", "gymnasium", "torch", "onnx"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_it_is_frozen_and_pickles_by_its_public_name():
    policy = ARS("CliffWalking", time_limit=5).export()
    assert b"fastrl.deep" in pickle.dumps(policy)
    assert b"fastrl._" not in pickle.dumps(policy)
    with pytest.raises(AttributeError):
        policy.weights = policy.weights
    with pytest.raises(ValueError, match="read-only"):
        policy.weights[0][:] = 1
    assert policy(np.zeros(0, int)).shape == (0,)


@pytest.mark.parametrize(
    ("space", "obs", "mask", "message"),
    [
        (DIAL, np.zeros((2, 3)), None, r"obs: must have shape \(2,\), after a leading axis"),
        (DIAL, [0, np.inf], None, "obs: must be finite"),
        (spaces.Box(0, 1, (1,)), [0, 1], None, "obs: must have shape"),
        (OBSERVATIONS["state"], 5, None, "obs: 5 is out of range"),
        (OBSERVATIONS["state"], 1.5, None, "obs: must be a whole number"),
        (spaces.Tuple([spaces.Discrete(2)] * 2), [(0, 1), (0, 0)], None, "obs: could be listed"),
        (spaces.Tuple([spaces.Discrete(2)] * 2), (0, np.ones(2)), None, "obs: its parts"),
        (OBSERVATIONS["named"], {"z": [20, 0]}, None, "obs: must be a Dict"),
        (OBSERVATIONS["state"], [0, 1], np.c_[[1, 0], [0, 0]], "mask: allows no action in row 1"),
        (OBSERVATIONS["state"], [0, 1], [1, 0], "mask: must hold a mask for each"),
        (OBSERVATIONS["state"], 0, [1, 0, 1], "mask: must have a flag per action"),
    ],
)
def test_bad_input_is_named(space, obs, mask, message):
    policy = ARS(envs.Environment(space, 2)).export()
    with pytest.raises((ValueError, IndexError), match=message):
        policy(obs, mask=mask)


def test_what_cannot_be_exported_or_masked_is_named():
    with pytest.raises(TypeError, match="env: an exported policy cannot describe"):
        ARS(envs.Environment(spaces.Text(3), 2)).export()
    with pytest.raises(ValueError, match="must be finite in float32"):
        ARS(envs.Environment(1, 2), initial=[1e60, 0]).export()
    with pytest.raises(ValueError, match="mask: is for choices"):
        ARS(envs.Environment(1, DIAL)).export()(0, mask=[1, 1])
