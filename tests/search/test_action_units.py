"""How a policy's outputs become actions, now and for policies that were saved earlier."""

import pathlib
import pickle
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers

from fastrl import envs
from fastrl.search import ARS, ES, REPS, Rollouts

KEPT = pathlib.Path(__file__).parents[1] / "checkpoints" / "unscaled_actions"
HUGE = float(np.finfo(np.float32).max)
both = pytest.mark.parametrize("learner", [ARS, ES])


class Valves(gymnasium.Env):
    """Each valve should be open by the fraction that is observed."""

    observation_space = spaces.Box(0, 1, (2,), np.float64)

    def __init__(self, low, high, dtype=np.float64):
        self.action_space = spaces.Box(np.array(low, dtype), np.array(high, dtype), dtype=dtype)
        self.low, self.width = np.array(low), np.subtract(high, low)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wanted = self.np_random.uniform(0.2, 0.8, 2)
        return self.wanted, {}

    def step(self, action):
        misses = (action - self.low) / self.width - self.wanted
        return self.wanted, -(misses @ misses), True, False, {}


def acting(space, outputs, **options):
    """The action for these outputs."""
    return Rollouts(envs.Environment(1, space), **options).act(outputs, 0)


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        (16, 26, [16, 18.5, 21, 26]),
        (-1e-9, 3e-9, [-1e-9, 0, 1e-9, 3e-9]),
        (-4e12, 0, [-4e12, -3e12, -2e12, 0]),
        (3, 3, [3, 3, 3, 3]),
        (-np.inf, np.inf, [-7, -0.5, 0, 2]),
        (-HUGE, HUGE, [-7, -0.5, 0, 2]),
        (-1.7e308, 1.7e308, [-7, -0.5, 0, 2]),
        (-3, HUGE, [-3, -0.5, 0, 2]),
        (100, np.inf, [100, 100, 100, 102]),
        (-np.inf, -10, [-17, -10.5, -10, -10]),
    ],
)
def test_outputs_span_the_bounds_of_each_axis(low, high, expected, isa):
    space, outputs = envs.Box([low] * 4 + [-1], [high] * 4 + [1]), [-7, -0.5, 0, 2, 0.1]
    np.testing.assert_allclose(acting(space, outputs), [*expected, 0.1], 1e-14, 1e-24)
    unscaled = acting(space, outputs, scale_actions=False)
    np.testing.assert_array_equal(unscaled, np.clip(outputs, space.low, space.high))


def test_each_part_of_an_action_has_its_own_kind_of_output():
    space = spaces.Dict(
        dial=spaces.Box(16, 26),
        gear=spaces.Box(np.array([1, 0]), np.array([3, 1000]), dtype=int),
        rest=spaces.Tuple([spaces.Discrete(2), spaces.Box(-np.inf, np.inf, dtype=np.int32)]),
    )
    action = acting(space, [0.5, 1 / 16, 0.5019, 5, 6, 2.7 / 16])
    np.testing.assert_equal(action, {"dial": [23.5], "gear": [3, 751], "rest": (1, [3])})
    counts = spaces.Box(0, np.array([10**10, 2**63 - 1]), dtype=np.int64)
    assert acting(counts, [0.5, 7.4 / 16]).tolist() == [7_500_000_000, 7]
    assert acting(spaces.Box(4, 6, dtype=int), [0, 0, 1], discrete_boxes=True) == 6
    assert acting(spaces.Box(0, 255, (4,), np.uint8), [-1, 0.5, 1, 9]).tolist() == [
        0,
        191,
        255,
        255,
    ]


def test_unscaled_outputs_are_read_as_gymnasium_reads_a_flat_action():
    space = spaces.Tuple([spaces.Discrete(9), spaces.Box(-5, 5, (2,), int), spaces.MultiBinary(2)])
    flat = spaces.flatten_space(space)
    for outputs in np.random.default_rng(0).normal(0, 3, (20, 13)):
        action = acting(spaces.Tuple([space, spaces.Box(0, 1)]), [*outputs, 0], scale_actions=False)
        np.testing.assert_equal(
            action[0], spaces.unflatten(space, outputs.clip(flat.low, flat.high))
        )


@both
def test_the_units_of_the_actions_change_nothing(learner):
    def run(env):
        return learner(env, directions=4, seed=0).learn(160)

    expected, rng = run(Valves([-1, -1], [1, 1])), np.random.default_rng(0)
    for _ in range(3):
        width = 10 ** rng.uniform(-9, 9, 2)
        low = width * rng.uniform(-50, 50, 2)
        for env in Valves(low, low + width), wrappers.ClipAction(Valves(low, low + width)):
            agent = run(env)
            np.testing.assert_allclose(agent.parameters, expected.parameters, atol=1e-7)
            opened = (agent.act([0.3, 0.6]) - low) / width
            np.testing.assert_allclose(2 * opened - 1, expected.act([0.3, 0.6]), atol=1e-6)


class Clipping(wrappers.ClipAction):
    pass


def test_bounds_are_found_beneath_clipping_but_not_beneath_a_function():
    def middle(env):
        return Rollouts(env).act(np.zeros(4), [0, 0]).tolist()

    clipped = wrappers.ClipAction(Valves([10, 20], [30, 80]))
    assert middle(Clipping(Valves([10, 20], [30, 80], int))) == [20, 50]
    assert middle(wrappers.StickyAction(wrappers.ClipAction(clipped), 0.1)) == [20, 50]
    assert middle(wrappers.TransformAction(clipped, np.exp, None)) == [0, 0]
    assert middle(wrappers.TransformAction(clipped, np.exp, spaces.Box(2, 4, (2,)))) == [3, 3]


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_valves_of_very_different_ranges_are_learned(dtype):
    env = Valves([100, -(10**6)], [200, 10**7], dtype)
    assert ARS(env, seed=0).learn(1600).evaluate(50).mean() > -0.006  # Half open scores -0.06.
    rollouts = Rollouts(env)
    reps = REPS(np.zeros(4), samples=30, seed=0)
    reps.optimize(lambda x: rollouts.score(x, episodes=4, seed=0, mean=0.5), 15)
    assert rollouts.score(reps.mean, episodes=50, seed=1, mean=0.5) > -0.006


@pytest.mark.parametrize("scale_actions", [True, False])
def test_executors_and_copies_keep_the_units(scale_actions, tmp_path):
    env, options = Valves([-9, 0], [50, 90], int), {"scale_actions": scale_actions, "seed": 0}
    expected = ARS(env, noise=2, **options).learn(64).parameters
    half = ARS(env, noise=2, **options).learn(32)
    half.save(tmp_path / "half.npz")
    with ThreadPoolExecutor(1) as executor:
        resumed = ARS.load(tmp_path / "half.npz", env, executor=executor).learn(32)
    for agent in resumed, pickle.loads(pickle.dumps(half)).learn(32):
        np.testing.assert_array_equal(agent.parameters, expected)
    with pytest.raises(
        ValueError, match=f"^scale_actions: .* parameters are for scale_actions={scale_actions}"
    ):
        ARS.load(tmp_path / "half.npz", env, scale_actions=not scale_actions)


@both
@pytest.mark.parametrize("make", [envs.make, gymnasium.make], ids=["compiled", "gymnasium"])
def test_a_policy_of_the_first_release_acts_and_learns_as_it_did(learner, make, tmp_path):
    """The files are of 60 steps on Pendulum, whose torques run from -2 to 2."""
    name = f"{learner.__name__}-{'compiled' if make is envs.make else 'gymnasium'}"
    with np.load(KEPT / "expected.npz") as expected:
        action, returns, learned = (expected[f"{name}-{x}"] for x in ("act", "returns", "learned"))
    loaded = learner.load(KEPT / f"{name}.npz", make("Pendulum-v1"))
    loaded.save(tmp_path / "again.npz")
    agent, rollouts = pickle.loads((KEPT / f"{name}.pickle").read_bytes())
    whitening = {"mean": agent.mean, "scale": agent.scale}
    np.testing.assert_allclose(rollouts.act(agent.parameters, [1, 0, 0.5], **whitening), action)
    for old in agent, loaded, learner.load(tmp_path / "again.npz", make("Pendulum-v1")):
        np.testing.assert_allclose(old.act([1, 0, 0.5]), action)
        np.testing.assert_allclose(old.evaluate(2), returns, 1e-6)
        np.testing.assert_allclose(old.learn(60).parameters, learned, 1e-5, 1e-9)


def test_load_refuses_what_would_give_the_parameters_another_meaning(tmp_path):
    env, path = Valves([0, 0], [1, 1]), tmp_path / "agent.npz"
    ARS(env, hidden=[3], seed=0).learn(16).save(path)
    for name, value in {
        "whiten": False,
        "hidden": (),
        "bias": False,
        "discrete_boxes": True,
    }.items():
        with pytest.raises(ValueError, match=f"^{name}: cannot change"):
            ARS.load(path, env, **{name: value})
    assert ARS.load(path, env, hidden=[3], whiten=True, directions=4).learn(1).episodes == 16 + 8
    with pytest.raises(ValueError, match=r"^scale_actions: cannot change"):
        ARS.load(KEPT / "ARS-compiled.npz", "Pendulum", scale_actions=True)
    ARS(env, top=6).save(path)
    with pytest.raises(ValueError, match=r"^top: must be at most directions"):
        ARS.load(path, env, directions=4)
