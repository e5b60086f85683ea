"""With one seed, a script gives the same run on the compiled models as on the originals."""

import copy
import functools
import pickle
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

original = pytest.importorskip("stable_baselines3")

import torch as th  # noqa: E402
from stable_baselines3.common import buffers, envs, noise, torch_layers, vec_env  # noqa: E402
from stable_baselines3.common.callbacks import ConvertCallback  # noqa: E402
from stable_baselines3.common.env_util import make_vec_env  # noqa: E402

from fastrl.compat import sb3  # noqa: E402

pytestmark = pytest.mark.usefixtures("torch")

BOX = spaces.Box(np.float32([-1, 0]), np.float32([3, 0.5]))
PASCALS = spaces.Box(9e4, 1.1e5, (3,))
IMAGE = spaces.Box(0, 255, (1, 36, 36), np.uint8)
MIXED = spaces.Dict(box=BOX, choice=spaces.Discrete(3), switches=spaces.MultiBinary(2))
REPLAY = {"buffer_size": 100, "learning_starts": 10, "batch_size": 9}
OPTIONS = {
    "PPO": {"n_steps": 16, "batch_size": 8, "n_epochs": 2},
    "A2C": {},
    "DQN": REPLAY | {"target_update_interval": 7, "learning_rate": 1e-3},
    "SAC": REPLAY | {"train_freq": 4},
    "TD3": REPLAY | {"train_freq": 4},
    "DDPG": REPLAY | {"train_freq": 4},
}
each_model = pytest.mark.parametrize("name", OPTIONS)


class Noise(gymnasium.Env):
    """Random observations, and a reward that depends on the action. Some episodes time out."""

    def __init__(self, observed, acted):
        self.observation_space, self.action_space = copy.deepcopy((observed, acted))
        self.observation_space.seed(0)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        reward, end = np.sin(np.sum(action) / 9) + self.np_random.normal(), self.np_random.random()
        return self.observation_space.sample(), reward, end < 0.1, end > 0.9, {}


def build(library, name, observed=BOX, acted=None, copies=1, wrap=None, env=None, **options):
    acted = (spaces.Discrete(3) if name in ("DQN", "A2C") else BOX) if acted is None else acted
    env = make_vec_env(env or functools.partial(Noise, observed, acted), copies)
    default = "MultiInputPolicy" if isinstance(env.observation_space, spaces.Dict) else "MlpPolicy"
    options = copy.deepcopy(OPTIONS[name] | options)
    options["policy_kwargs"] = {"net_arch": [19, 8]} | options.get("policy_kwargs", {})
    policy, env = options.pop("policy", default), wrap(env) if wrap else env
    return getattr(library, name)(policy, env, seed=0, device="cpu", **options)


def outcome(model):
    """All that training leaves: weights, optimisers' states, the log, and further actions."""
    logged = {k: v for k, v in model.logger.name_to_value.items() if not k.startswith("time/")}
    actions = [model.predict(model._last_obs, deterministic=each)[0] for each in (True, False)]
    return model.get_parameters(), logged, actions, model.num_timesteps, model.policy.training


def assert_close(found, expected, tol=2e-5):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        found, expected = [found[key] for key in expected], list(expected.values())
    if isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_close(*pair, tol)
    elif isinstance(expected, th.Tensor | np.ndarray):
        assert (type(found), found.dtype) == (type(expected), expected.dtype)
        assert found.shape == expected.shape
        found, expected = np.asarray(found, float), np.asarray(expected, float)
        assert_allclose(found, expected, atol=tol * abs(expected).max(initial=1), rtol=0)
    elif isinstance(expected, float | np.floating):
        assert found == pytest.approx(expected, rel=10 * tol, abs=tol)
    else:
        assert found == expected


def learn(model):
    return model.learn(48)


def compare(name, script=learn, reason=None, tol=2e-5, **options):
    """Run `script` on both libraries' models. `reason` is part of why ours ends up not compiled."""
    expected = outcome(script(build(original, name, **options)))
    model = script(build(sb3, name, **options))
    assert_close(outcome(model), expected, tol)
    assert reason in model.compiled.reason if reason else model.compiled
    assert bool(model.compiled) == (reason is None)


@each_model
def test_a_run_is_the_originals(name, isa):
    compare(name)


def networks(**policy_kwargs):
    return {"policy_kwargs": policy_kwargs}


def falling(remaining):
    return 1e-3 + 1e-2 * remaining


HINDSIGHT = {"replay_buffer_class": original.HerReplayBuffer}
VARIANTS = {
    "PPO, choices": {"observed": spaces.Discrete(5), "acted": spaces.MultiDiscrete([2, 4])},
    "PPO, switches": {"acted": spaces.MultiBinary(3), "ent_coef": 0.1},
    "PPO, a matrix of actions": {"acted": spaces.Box(-1, 1, (2, 3)), "ent_coef": 0.1},
    "PPO, pascals": {"observed": PASCALS},
    "PPO, dict": {"observed": MIXED, "copies": 2},
    "PPO, normalised": {"wrap": vec_env.VecNormalize, "copies": 3},
    "PPO, stacked": {"wrap": functools.partial(vec_env.VecFrameStack, n_stack=3)},
    "PPO, schedules": dict.fromkeys(["learning_rate", "clip_range", "clip_range_vf"], falling),
    "PPO, early stop": {"target_kl": 1e-4, "learning_rate": 1e-2},
    "PPO, a last batch of one": {"batch_size": 15},
    "PPO, raw advantages": {"normalize_advantage": False, "max_grad_norm": 1e3},
    "PPO, uneven": networks(net_arch={"pi": [], "vf": [5, 70, 3]}, activation_fn=th.nn.ELU),
    "PPO, two extractors": networks(share_features_extractor=False, activation_fn=th.nn.ReLU),
    "A2C, Adam": {"use_rms_prop": False, "normalize_advantage": True, "acted": BOX},
    "A2C, pascals": {"observed": PASCALS},
    "A2C, choices": {"observed": spaces.MultiDiscrete([3, 2]), "ent_coef": 0.1},
    "DQN, an image": {"observed": IMAGE, "copies": 2},
    "DQN, normalised": {"wrap": vec_env.VecNormalize, "copies": 2, "gradient_steps": -1},
    "DQN, clipped": {"max_grad_norm": 0.01, "tau": 0.3, **networks(activation_fn=th.nn.LeakyReLU)},
    "DQN, RMSprop": networks(optimizer_class=th.optim.RMSprop, optimizer_kwargs={"eps": 1e-4}),
    "DQN, hindsight": HINDSIGHT | {"env": functools.partial(envs.BitFlippingEnv, 4)},
    "DQN, our buffer": {"replay_buffer_class": sb3.ReplayBuffer, "observed": spaces.Discrete(4)},
    "DQN, little memory": {
        "optimize_memory_usage": True,
        "replay_buffer_kwargs": {"handle_timeout_termination": False},
    },
    "SAC, dict": {"observed": MIXED},
    "SAC, fixed temperature": {"ent_coef": 0.3, "learning_rate": falling},
    "SAC, delayed targets": {"target_update_interval": 2, "gradient_steps": 3, "tau": 0.5},
    "SAC, three critics": networks(n_critics=3, share_features_extractor=True),
    "SAC, no hidden layer": networks(net_arch=[]),
    "TD3, noise": {"action_noise": noise.NormalActionNoise(np.zeros(2), np.ones(2)), "copies": 2},
    "TD3, by episodes": {"train_freq": (1, "episode"), "gradient_steps": -1, "policy_delay": 3},
    "TD3, saturated": {"observed": spaces.Box(0, 300, (3,))},
    "TD3, one critic": networks(n_critics=1, net_arch={"pi": [7], "qf": [33, 5]}),
    "TD3, float64": {"observed": spaces.Box(0, 9, (3,), float), "wrap": vec_env.VecNormalize},
}
if hasattr(buffers, "NStepReplayBuffer"):
    VARIANTS["SAC, three steps"] = {"n_steps": 3}


@pytest.mark.filterwarnings("ignore:You have specified a mini-batch")
@pytest.mark.parametrize("variant", VARIANTS)
def test_every_option_means_what_it_did(variant):
    compare(variant[:3], **VARIANTS[variant])


@pytest.mark.parametrize("name", ["PPO", "SAC"])
def test_threads_change_no_bit(name, set_threads):
    def weights(threads):
        set_threads(threads)
        large = {"batch_size": 96, "n_steps": 96} if name == "PPO" else {"batch_size": 150}
        model = build(sb3, name, **large, **networks(net_arch=[200, 150])).learn(16)
        return model.policy.parameters_to_vector()

    assert_array_equal(weights(1), weights(3))


class Doubled(torch_layers.FlattenExtractor):
    def forward(self, observations):
        return 2 * super().forward(observations)


@pytest.mark.parametrize(
    ("name", "reason", "options"),
    [
        ("PPO", "gSDE", {"use_sde": True}),
        ("PPO", "NatureCNN", {"policy": "CnnPolicy", "observed": IMAGE}),
        ("A2C", "Doubled.forward is overridden", networks(features_extractor_class=Doubled)),
        ("DQN", "optimiser is SGD", networks(optimizer_class=th.optim.SGD)),
        ("SAC", "weight_decay", networks(optimizer_kwargs={"weight_decay": 0.1})),
        ("TD3", "activation is GELU", networks(activation_fn=th.nn.GELU)),
    ],
)
def test_what_the_kernels_cannot_run_gives_the_originals_bits(name, reason, options):
    compare(name, reason=reason, tol=0, **options)


def first_layer(model):
    return next(part for part in model.policy.modules() if isinstance(part, th.nn.Linear))


def optimiser(model):
    return getattr(model, "actor", model.policy).optimizer


def replace_data(model):
    first_layer(model).weight.data = first_layer(model).weight.data * 0.5


def replace_optimiser(model):
    owner = getattr(model, "actor", model.policy)
    owner.optimizer = th.optim.Adam(owner.parameters(), betas=(0.5, 0.8), eps=1e-3)


def add_hook(model):
    first_layer(model).register_forward_hook(lambda layer, inputs, outputs: outputs / 2)


def patch_forward(model):
    layer = first_layer(model)
    layer.forward = lambda inputs: th.nn.Linear.forward(layer, inputs) / 2


def patch_distribution(model):
    distribution = getattr(model, "actor", model.policy).action_dist
    distribution.sample = lambda: type(distribution).sample(distribution) / 2


EDITS = {
    "in place": (None, lambda model: first_layer(model).bias.data.add_(1)),
    "new data": (None, replace_data),
    "new optimiser": (None, replace_optimiser),
    "epsilon": (None, lambda model: optimiser(model).param_groups[0].update(eps=0.1)),
    "moments cleared": (None, lambda model: optimiser(model).state.clear()),
    "parameters set": (None, lambda m: m.set_parameters(copy.deepcopy(m.get_parameters()))),
    "discount": (None, lambda model: setattr(model, "gamma", 0.1)),
    "bonus": (None, lambda model: setattr(model, "ent_coef", th.tensor(0.1))),
    "distribution": ("sample is overridden", patch_distribution),
    "frozen": ("frozen", lambda model: first_layer(model).bias.requires_grad_(False)),
    "hook": ("hook", add_hook),
    "patched": ("Linear.forward is overridden", patch_forward),
}


@pytest.mark.parametrize("name", ["PPO", "SAC"])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_by_a_callback_counts(name, edit):
    reason, change = EDITS[edit]

    def callback(variables, _):
        if variables["self"].num_timesteps == 21:
            change(variables["self"])
        return True

    compare(name, lambda model: model.learn(48, callback), reason)


@pytest.mark.parametrize("name", ["PPO", "DQN"])
def test_moments_that_are_cleared_after_every_round_start_afresh(name):
    def script(model):
        for _ in range(3):
            optimiser(model).state.clear()
            model.learn(12, reset_num_timesteps=False)
        return model

    compare(name, script)


def test_a_class_that_is_patched_later_counts(monkeypatch):
    def script(model):
        monkeypatch.undo()
        learn(model)
        monkeypatch.setattr(th.nn.Tanh, "forward", th.enable_grad()(lambda _, x: x.sin()))
        return learn(model)

    compare("A2C", script, "Tanh.forward is overridden")


def test_an_override_under_a_decorator_of_pytorchs_counts():
    class Timid(original.ppo.MlpPolicy):
        @th.no_grad()
        def _predict(self, observation, deterministic=False):
            return super()._predict(observation, deterministic) / 10

    compare("PPO", reason="Timid._predict is overridden", tol=0, policy=Timid)


@each_model
def test_an_override_of_the_learning_rate_gets_what_the_original_gives_it(name):
    def given(library):
        model, kinds = build(library, name), []
        model._update_learning_rate = lambda optimizers: kinds.append(type(optimizers))
        learn(model)
        return kinds

    assert given(sb3) == given(original)


@pytest.mark.parametrize(
    ("name", "acted"),
    [("PPO", BOX), ("A2C", None), ("A2C", spaces.MultiDiscrete([2, 3])), ("SAC", BOX)],
)
def test_callbacks_see_the_distribution_of_each_action(name, acted):
    def seen(library):
        model, steps = build(library, name, acted=acted), []

        def record(variables, _):
            if model.num_timesteps > 10:
                found = getattr(model, "actor", model.policy).action_dist.distribution
                for part in found if isinstance(found, list) else [copy.deepcopy(found)]:
                    steps.append((type(part), part.entropy(), part.mode))
            return True

        model.learn(32, record)
        return steps

    assert_close(seen(sb3), seen(original))


@each_model
def test_callbacks_see_the_originals_locals_at_every_step(name):
    def seen(library):
        steps, shown = [], (th.Tensor, np.ndarray, int)

        def record(variables, _):
            steps.append(copy.deepcopy({k: v for k, v in variables.items() if type(v) in shown}))
            variables["rewards"] *= 2
            return True

        callback = ConvertCallback(record)
        model = build(library, name).learn(40, callback)
        return steps, sorted(callback.locals), outcome(model)

    assert_close(seen(sb3), seen(original))


class Informative(Noise):
    """It edits one dict of info at every step, with or without a list inside."""

    def __init__(self, nested):
        super().__init__(BOX, spaces.Discrete(2))
        self.info = {"steps": 0, "trail": []} if nested else {"steps": 0}

    def step(self, action):
        self.info["steps"] += 1
        self.info.get("trail", []).append(int(action))
        return *super().step(action)[:4], self.info


@pytest.mark.parametrize("name", ["A2C", "DQN"])
@pytest.mark.parametrize("nested", [False, True])
def test_infos_that_a_callback_keeps_are_the_originals(name, nested):
    def kept(library):
        steps = []
        env = vec_env.DummyVecEnv([functools.partial(Informative, nested)] * 2)
        model = getattr(library, name)("MlpPolicy", env, seed=0, device="cpu")
        model.learn(60, lambda variables, _: steps.append(variables["infos"]) or True)
        return steps, sorted(vars(env))

    assert_close(kept(sb3), kept(original))


@each_model
def test_learning_stops_and_goes_on_as_in_the_original(name):
    def script(model):
        model.learn(100, lambda *_: model.num_timesteps < 21)
        return model.learn(20, reset_num_timesteps=False).learn(20)

    compare(name, script)


def test_a_subclass_that_extends_train_runs_on_the_original_code():
    class Counting(sb3.A2C):
        def train(self):
            super().train()

    model = Counting("MlpPolicy", "CartPole-v1", seed=0, device="cpu").learn(20)
    assert str(model.compiled) == "not compiled, because Counting.train is overridden"
    found = outcome(model)
    expected = original.A2C("MlpPolicy", "CartPole-v1", seed=0, device="cpu").learn(20)
    assert_close(found, outcome(expected), tol=0)


@each_model
@pytest.mark.parametrize(("writer", "reader"), [(sb3, original), (original, sb3)])
def test_a_file_goes_on_learning_in_the_other_library(name, writer, reader, tmp_path):
    saved = learn(build(writer, name))
    saved.save(tmp_path / "model")

    def resumed(library):
        env = build(library, name).env
        model = getattr(library, name).load(tmp_path / "model", env, device="cpu")
        assert_close(model.get_parameters(), saved.get_parameters(), tol=0)
        return outcome(learn(model))

    assert_close(resumed(reader), resumed(writer))


@pytest.mark.slow
def test_files_load_where_fastrl_is_not_installed(tmp_path):
    for name in [*OPTIONS, "PrioritizedDQN"]:
        task = "Pendulum-v1" if name in ("SAC", "TD3", "DDPG") else "CartPole-v1"
        model = getattr(sb3, name)(
            "MlpPolicy", task, device="cpu", **OPTIONS[name.removeprefix("Prioritized")]
        )
        model.learn(16).save(tmp_path / name)
    script = """if True:
        import pathlib, sys
        sys.modules["fastrl"] = None
        import stable_baselines3
        for path in pathlib.Path().glob("*.zip"):
            kind = getattr(stable_baselines3, path.stem.removeprefix("Prioritized"))
            print(type(kind.load(path)).__name__)
    """
    command = [sys.executable, "-W", "error::UserWarning", "-c", script]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert sorted(printed.split()) == sorted([*OPTIONS, "DQN"])


@pytest.mark.parametrize("name", ["A2C", "DQN"])
def test_a_copy_learns_by_itself(name):
    model = learn(build(sb3, name))
    del model.lr_schedule, model._logger  # The original's own do not pickle.
    model.exploration_schedule = abs  # Nor does DQN's, before 2.7.
    before = model.policy.parameters_to_vector()
    for clone in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        clone._setup_lr_schedule()
        assert learn(clone).compiled
        assert (clone.policy.parameters_to_vector() != before).any()
    assert_array_equal(model.policy.parameters_to_vector(), before)


@each_model
def test_predict_takes_what_the_original_takes(name):
    ours, theirs = build(sb3, name), build(original, name)
    row = np.array([0.5, 0.2])
    many = np.linspace(row, -row, 5000)
    for given in row, row.tolist(), many, np.stack([row, row])[:, ::-1].copy():
        assert_close(*(model.predict(given, deterministic=True) for model in (ours, theirs)))
    for bad, message in (np.zeros(3), "observation shape"), ((row, {}), "tuple"):
        with pytest.raises(ValueError, match=message):
            ours.predict(bad, deterministic=True)
    with pytest.raises(ValueError, match="NaN"):
        ours.predict(row * np.nan, deterministic=True)


@each_model
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_reward_that_is_not_finite_raises_and_spoils_no_weight(name):
    def broken():
        env = Noise(BOX, spaces.Discrete(2) if name == "DQN" else BOX)
        return gymnasium.wrappers.TransformReward(env, lambda _: np.nan)

    model = build(sb3, name, env=broken)
    before = model.policy.parameters_to_vector()
    with pytest.raises(ValueError, match="not finite"):
        learn(model)
    assert_array_equal(model.policy.parameters_to_vector(), before)
