import copy

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

sb3 = pytest.importorskip("stable_baselines3")

import torch  # noqa: E402
from stable_baselines3.common import buffers, envs, vec_env  # noqa: E402
from stable_baselines3.common.env_util import make_vec_env  # noqa: E402
from stable_baselines3.common.evaluation import evaluate_policy  # noqa: E402

from fastrl.compat.sb3 import (  # noqa: E402
    DQN,
    SAC,
    PrioritizedDQN,
    PrioritizedReplayBuffer,
    ReplayBuffer,
)

SMALL = {"buffer_size": 200, "learning_starts": 40, "batch_size": 8, "seed": 0}
SMALL |= {"policy_kwargs": {"net_arch": [8]}, "device": "cpu"}
BOX, IMAGE = spaces.Box(-1, 1, (3,)), spaces.Box(0, 255, (4, 12, 12), np.uint8)
ARRAYS = "observations", "next_observations", "actions", "rewards", "dones", "timeouts"


@pytest.fixture(autouse=True)
def one_thread():
    """On networks this small and a busy machine, PyTorch's threads mostly wait for each other."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def small():
    return copy.deepcopy(SMALL)


def feed(steps, *fed):
    """Give each buffer the same random episodes, of which some time out."""
    rng, first = np.random.default_rng(0), fed[0]

    def draw(space):
        if isinstance(space, spaces.Dict):
            return {key: draw(part) for key, part in space.items()}
        return np.stack([space.sample() for _ in range(first.n_envs)])

    first.observation_space.seed(0), first.action_space.seed(0)
    obs = draw(first.observation_space)
    for _ in range(steps):
        next_obs, done = draw(first.observation_space), rng.random(first.n_envs) < 0.2
        infos = [{"TimeLimit.truncated": bool(end and rng.random() < 0.5)} for end in done]
        step = obs, next_obs, draw(first.action_space), 5 * rng.normal(size=len(done)), done, infos
        for buffer in fed:
            buffer.add(*copy.deepcopy(step))
        obs = next_obs


def assert_same(found, expected):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        for key in expected:
            assert_same(found[key], expected[key])
    elif expected is None:
        assert found is None
    else:
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        assert_allclose(found, expected, 1e-5, 1e-6)


def assert_same_samples(ours, original, env=None):
    steps, samples = np.arange(original.size()).repeat(4), []
    for buffer in ours, original:
        sb3.common.utils.set_random_seed(0)  # For the choice of environments.
        samples.append(buffer._get_samples(steps, env))
    found, expected = samples
    if getattr(expected, "discounts", None) is not None:
        expected = expected._replace(discounts=expected.discounts * (1 - expected.dones))
    assert type(found) is type(expected)
    assert_same(found._asdict(), expected._asdict())


@pytest.mark.parametrize(("n_envs", "timeouts"), [(1, False), (3, True)])
@pytest.mark.parametrize(
    ("observed", "acted"),
    [
        (BOX, spaces.Box(-1, 1, (2, 2), np.float64)),
        (spaces.Discrete(5), spaces.Discrete(3)),
        (spaces.MultiBinary((2, 3)), spaces.MultiDiscrete([2, 3])),
        (IMAGE, spaces.MultiBinary(2)),
        (spaces.Dict(x=BOX, cell=spaces.Discrete(5), screen=IMAGE), BOX),
    ],
)
def test_contents_and_samples_are_the_originals(observed, acted, n_envs, timeouts):
    kind = buffers.DictReplayBuffer if isinstance(observed, spaces.Dict) else buffers.ReplayBuffer
    pair = [k(31, observed, acted, "cpu", n_envs, False, timeouts) for k in (ReplayBuffer, kind)]
    ours, original = pair
    for steps in 7, 40:
        feed(steps, *pair)
        assert (ours.pos, ours.full, ours.size()) == (original.pos, original.full, original.size())
        assert_same_samples(*pair)
    for name in ARRAYS:
        assert_same(getattr(ours, name), getattr(original, name))
    with pytest.raises(ValueError, match="read-only"):
        ours.rewards[0] = 1
    with pytest.raises(AttributeError, match="pos: follows from the stored steps"):
        ours.pos += 1
    ours.reset()
    assert ours.size() == len(ours.actions) == len(ours.dones) == len(ours.rewards) == 0


@pytest.mark.parametrize("n_steps", [1, 3])
@pytest.mark.parametrize("normalized", [False, True])
def test_n_step_returns_and_normalisation_are_the_originals(n_steps, normalized):
    if n_steps > 1 and not hasattr(buffers, "NStepReplayBuffer"):
        ours = ReplayBuffer(60, BOX, BOX, "cpu", 2, n_steps=n_steps, gamma=0.9)
        feed(5, ours)
        with pytest.raises(ValueError, match=r"n_steps: above 1 needs Stable-Baselines3 2\.7"):
            ours.sample(1)
        return
    env = vec_env.VecNormalize(make_vec_env("Pendulum-v1"), clip_reward=2)
    env.obs_rms.mean += 0.5
    options = {"n_steps": n_steps, "gamma": 0.9} if n_steps > 1 else {}
    kinds = ReplayBuffer, buffers.NStepReplayBuffer if options else buffers.ReplayBuffer
    pair = [kind(60, BOX, BOX, "cpu", 2, **options) for kind in kinds]
    feed(45, *pair)
    assert_same_samples(*pair, env if normalized else None)


def test_n_step_returns_over_noisy_observations():
    def returns(**options):
        buffer = PrioritizedReplayBuffer(20, BOX, BOX, "cpu", n_steps=2, gamma=1, **options)
        for _ in range(20):
            obs, next_obs, action = (BOX.sample()[None] for _ in range(3))
            buffer.add(obs, next_obs, action, 1, False, [{}])
        batch = buffer.sample(50)
        return batch.rewards.numpy()[batch.ids < 19]

    assert (returns(resets="announced") == 2).all()
    with pytest.raises(ValueError, match="resets='announced'"):
        returns()


def test_n_steps_need_a_gamma():
    with pytest.raises(ValueError, match="gamma"):
        ReplayBuffer(10, BOX, BOX, n_steps=3)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("transposed", [False, True])
def test_stacked_frames_are_stored_once(channels, transposed):
    env = make_vec_env(lambda: envs.FakeImageEnv(6, 40, 40, channels), n_envs=2)
    env = vec_env.VecFrameStack(env, 4)
    env = vec_env.VecTransposeImage(env) if transposed else env
    buffer = ReplayBuffer(1000, env.observation_space, env.action_space, n_envs=2)
    obs, action, seen = env.reset(), np.zeros(2, int), []
    for _ in range(100):
        after, reward, done, infos = env.step(action)
        finals = [info.get("terminal_observation", o) for info, o in zip(infos, after, strict=True)]
        buffer.add(obs, np.stack(finals), action, reward, done, infos)
        seen.append(finals)
        obs = after
    assert_array_equal(buffer.next_observations, seen)
    assert buffer.nbytes < 1.3 * 200 * 40 * 40 * channels


@pytest.mark.parametrize(
    ("kind", "task", "policy"),
    [
        (sb3.DQN, "CartPole-v1", "MlpPolicy"),
        (sb3.DQN, envs.SimpleMultiObsEnv, "MultiInputPolicy"),
        (sb3.SAC, "Pendulum-v1", "MlpPolicy"),
        (sb3.TD3, "Pendulum-v1", "MlpPolicy"),
        (PrioritizedDQN, envs.SimpleMultiObsEnv, "MultiInputPolicy"),
    ],
)
def test_a_model_trains_saves_and_resumes(kind, task, policy, tmp_path):
    env = vec_env.VecNormalize(make_vec_env(task, n_envs=2))
    options = {"n_steps": 3} if kind is PrioritizedDQN else {"replay_buffer_class": ReplayBuffer}
    model = kind(policy, env, optimize_memory_usage=True, **options, **small())
    before = model.policy.parameters_to_vector()
    model.learn(64)
    assert (model.policy.parameters_to_vector() != before).any()
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")

    resumed = kind.load(tmp_path / "model", env, device="cpu")
    assert type(resumed.replay_buffer) is type(model.replay_buffer)
    assert resumed.replay_buffer.n_steps == options.get("n_steps", 1)
    resumed.load_replay_buffer(tmp_path / "buffer")
    assert_same(*(m.replay_buffer.sample(16)._asdict() for m in (resumed, model)))
    with pytest.warns(UserWarning, match="last trajectory"):
        resumed.learn(48)
    assert resumed.replay_buffer.size() == (64 + 48) // 2


def test_a_models_seed_decides_the_draws():
    def draws(seed):
        options = small() | {"seed": seed, "replay_buffer_class": ReplayBuffer}
        buffer = sb3.DQN("MlpPolicy", "CartPole-v1", **options).replay_buffer
        feed(20, buffer)
        return buffer.sample(20).rewards.tolist()

    assert draws(1) == draws(1) != draws(2)


def test_draws_and_weights_follow_priorities():
    buffer = PrioritizedReplayBuffer(2, BOX, BOX, "cpu", alpha=1, epsilon=0, seed=0)
    feed(2, buffer)
    buffer.update_priorities(np.arange(2), torch.tensor([[1.0], [-3.0]], requires_grad=True))
    batch = buffer.sample(4000, beta=1)
    assert batch.ids.mean() == pytest.approx(0.75, abs=0.03)
    assert_allclose(batch.weights[:, 0], np.where(batch.ids, 1 / 3, 1), 1e-6)


def test_prioritized_dqn_descends_the_weighted_loss_and_stores_its_errors():
    model = PrioritizedDQN("MlpPolicy", "CartPole-v1", alpha=1, beta=1, gamma=0.5, **small())
    model.learn(100)
    batch = copy.deepcopy(model.replay_buffer).sample(8, beta=1)
    assert batch.weights.min() < 1
    with torch.no_grad():
        onward = (1 - batch.dones) * model.q_net_target(batch.next_observations).amax(1)[:, None]
        values = model.q_net(batch.observations).gather(1, batch.actions)
    errors = abs(batch.rewards + 0.5 * onward - values).numpy()
    model.train(1, 8)
    huber = np.where(errors < 1, errors**2 / 2, errors - 0.5)
    loss = model.logger.name_to_value["train/loss"]
    assert loss == pytest.approx(np.mean(batch.weights.numpy() * huber), 1e-5)
    assert_allclose(model.replay_buffer._buffer.priorities[batch.ids], errors[:, 0], 1e-4, 1e-5)


def test_prioritized_dqn_refuses_a_uniform_buffer():
    with pytest.raises(TypeError, match="replay_buffer_class"):
        PrioritizedDQN("MlpPolicy", "CartPole-v1", replay_buffer_class=ReplayBuffer)


def test_a_buffers_options_are_fixed():
    buffer = PrioritizedReplayBuffer(10, BOX, BOX, alpha=0.5, n_steps=2, gamma=0.9)
    options = "alpha epsilon n_steps gamma frame_stack stack_axis resets seed buffer_size n_envs"
    for each in buffer, copy.deepcopy(buffer):
        for name in (*options.split(), "observation_space", "action_space"):
            with pytest.raises(AttributeError, match=name):
                setattr(each, name, 1)
    buffer.device, buffer.handle_timeout_termination = "cpu", False
    feed(30, buffer)
    assert (buffer.alpha, buffer.timeouts.any(), len(buffer.sample(3).ids)) == (0.5, False, 3)


def test_an_assignment_to_a_model_takes_effect_or_raises():
    def weights(assigned, **options):
        model = PrioritizedDQN("MlpPolicy", "CartPole-v1", **options, **small())
        for name, value in assigned.items():
            setattr(model, name, value)
        return model.learn(60).policy.parameters_to_vector().tolist()

    for change in {"gamma": 0.5}, {"beta": 0}:
        assert weights(change) == weights({}, **change) != weights({})
    for name in "alpha", "n_steps", "gamma":
        with pytest.raises(AttributeError, match=f"{name}: is fixed"):
            weights({name: 1}, n_steps=3)
    with pytest.raises(ValueError, match="beta"):
        weights({"beta": 2})


def test_a_model_loads_with_new_options_but_not_with_two_gammas(tmp_path):
    model = PrioritizedDQN("MlpPolicy", "CartPole-v1", n_steps=3, **small()).learn(20)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    changes = {"alpha": 0.1, "gamma": 0.5}
    loaded = PrioritizedDQN.load(tmp_path / "model", custom_objects=changes, n_steps=2)
    buffer = loaded.replay_buffer
    assert (buffer.alpha, buffer.gamma, buffer.n_steps) == (0.1, 0.5, 2)
    loaded.set_env(make_vec_env("CartPole-v1"))
    loaded.load_replay_buffer(tmp_path / "buffer")
    with pytest.raises(ValueError, match=r"gamma: is 0\.5, but the replay buffer"):
        loaded.learn(60)
    loaded.gamma = 0.99
    assert loaded.learn(60)._n_updates > 0


def learns(model, task, goal, every, limit):
    """Whether 10 greedy episodes, tried `every` so many steps, come to average `goal`."""
    judge, returns = make_vec_env(task, 10, seed=1), [-np.inf]

    def go_on(*_):
        if model.num_timesteps % every == 0:
            returns.append(evaluate_policy(model, judge, 10)[0])
            print(f"{type(model).__name__}, step {model.num_timesteps}: {returns[-1]:.0f}")
        return returns[-1] < goal

    model.learn(limit, go_on)
    return returns[-1] >= goal


@pytest.mark.slow
@pytest.mark.parametrize("kind", [DQN, PrioritizedDQN])
def test_dqn_learns_cartpole(kind):
    if kind is DQN and not hasattr(buffers, "NStepReplayBuffer"):
        pytest.skip("DQN takes n-step returns from Stable-Baselines3 2.7")
    model = kind(
        "MlpPolicy",
        "CartPole-v1",
        replay_buffer_class=ReplayBuffer if kind is DQN else None,
        replay_buffer_kwargs={"n_steps": 3, "gamma": 0.99},
        learning_rate=2e-3,
        batch_size=64,
        learning_starts=1000,
        train_freq=256,
        gradient_steps=128,
        target_update_interval=10,
        exploration_fraction=0.1,
        policy_kwargs={"net_arch": [128, 128]},
        seed=0,
    )
    assert learns(model, "CartPole-v1", 475, 1024, 80_000)


@pytest.mark.slow
def test_sac_learns_pendulum():
    options = {"learning_rate": 1e-3, "policy_kwargs": {"net_arch": [64, 64]}, "seed": 0}
    model = SAC("MlpPolicy", "Pendulum-v1", replay_buffer_class=ReplayBuffer, **options)
    assert learns(model, "Pendulum-v1", -200, 500, 20_000)
