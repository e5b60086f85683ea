"""Runs of whole updates of SAC and TD3, against the NumPy reference and Stable-Baselines3."""

import types

import numpy as np
import pytest

from fastrl import envs
from fastrl.deep import SAC, TD3
from fastrl.nn import Perceptron
from fastrl.reference import deep, twin_critics as reference

from ..xoshiro import Xoshiro

LOW, HIGH = np.array([0, -3, 1e6]), np.array([500, 5, 1e6 + 1])
ROWS, RATE = 37, 1e-3


def logged(kind, **options):
    """An agent with 200 made-up steps, in episodes of about ten."""
    rng = np.random.default_rng(0)
    spaces = envs.Environment(envs.Box(-np.inf, np.inf, 5), envs.Box(LOW, HIGH))
    usual = {"hidden": (70, 24), "batch_size": ROWS, "learning_rate": RATE, "target_rate": 0.1}
    usual |= {"scale_observations": False, "scale_rewards": False}
    agent = kind(spaces, discount=0.9, seed=0, **usual | options)
    path, actions = rng.normal(1, 2, (201, 5)), rng.uniform(LOW, HIGH, (200, 3))
    return agent.add_log(path[:-1], actions, rng.normal(size=200), path[1:], rng.random(200) < 0.1)


def weights_of(agent, name):
    o = agent._options
    sizes = agent._actor_sizes if name.startswith("actor") else (8, *o.critic_hidden, 1)
    network = Perceptron(sizes)
    network._kernel.parameters = agent._networks()[name].parameters
    return network.weights


def update(agent):
    """Take an update. Return its batch in the networks' units, and its two arrays of noise."""
    seed = Xoshiro(agent._learner.random).integers(2**64)
    noise = np.float32([Xoshiro.from_seed(seed + i).normals(3) for i in range(2 * ROWS)])
    agent.update()
    batch, units = agent.buffer.get(agent._learner.batch.ids), None
    if agent._options.scale_rewards:
        rows = agent.buffer.get(agent.buffer.ids, n_step=1)
        flags = rows.terminated, rows.truncated
        units = deep.Units(rows.obs, rows.reward, rows.next_obs, *flags, discount=0.9)
    obs, next_obs = (units.inputs(x) if units else x for x in (batch.obs, batch.next_obs))
    action = np.float32(2 * (batch.action - LOW) / (HIGH - LOW) - 1)
    reward, weights = batch.reward / (units.value if units else 1), agent._learner.batch.weights
    transitions = reference.Transitions(obs, action, reward, next_obs, batch.discount, weights)
    return transitions, noise[::2], noise[1::2]


def assert_weights(agent, name, expected):
    # Adam magnifies the rounding of a slope that is nearly zero, up to a share of its whole step.
    for ours, theirs in zip(weights_of(agent, name), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=RATE / 50)


SCALED = {"scale_observations": True, "scale_rewards": True}
SHARED = [
    {},
    SCALED | {"layer_norm": True, "critic_hidden": (130, 9)},
    SCALED | {"n_step": 3, "prioritized": True},
    SCALED | {"hidden": ()},
]


@pytest.mark.parametrize(
    ("kind", "options"),
    [(kind, options) for kind in (SAC, TD3) for options in SHARED]
    + [(SAC, {"temperature": 0.3}), (TD3, {"cloning_weight": 0.7, "policy_delay": 3})],
)
def test_updates_equal_the_references(kind, options):
    agent = logged(kind, **options)
    if kind is SAC:
        # Where tanh saturates, float32 rounds its slope to a few bits, so draws are kept narrow.
        # The last log deviation starts below its clamp.
        network = agent._learner.actor.network
        network.parameters = np.r_[network.parameters[:-1] / 2, np.float32(-25)]
    o, rates = agent._options, {"learning_rate": RATE, "target_rate": 0.1}
    actor = reference.Network(weights_of(agent, "actor"))
    critics = [reference.Network(weights_of(agent, f"critic_{i}"), o.layer_norm) for i in (0, 1)]
    if kind is SAC:
        own = {"temperature": agent.temperature, "target_entropy": None if o.temperature else -3}
        twin = reference.SACUpdate(actor, critics, **rates | own)
    else:
        own = {"cloning_weight": o.cloning_weight, "policy_delay": o.policy_delay}
        twin = reference.TD3Update(actor, critics, **rates | own)

    for _ in range(6):
        batch, *noises = update(agent)
        if kind is TD3 and o.cloning_weight is None:
            twin.cloning_weight = 0.4 / 3 / batch.action.var(0).mean()
        loss, errors = twin(batch, *noises[kind is TD3 :])
        assert agent.loss == pytest.approx(loss, rel=1e-4)
    for name, network in zip(("actor", "critic_0", "critic_1"), (actor, *critics), strict=True):
        assert_weights(agent, name, network.weights)
        if (kind, name) != (SAC, "actor"):
            assert_weights(agent, f"{name}.target", network.target)
    if kind is SAC:
        assert agent._learner.temperature == pytest.approx(twin.temperature, rel=1e-6)
    if o.prioritized:
        ids = agent._learner.batch.ids.tolist()
        once = np.array([ids.count(i) == 1 for i in ids])  # Two draws of a row differ in noise.
        np.testing.assert_allclose(agent.buffer.priorities[ids][once], errors[once] ** 0.6, 1e-3)


def test_the_references_layer_norm_has_pytorchs_gradient(torch):
    weights, x = Perceptron([4, 9, 7, 1], seed=0).weights, np.float32(np.arange(12).reshape(3, 4))
    network = reference.Network(weights, layer_norm=True)
    slopes = network.input_slopes(np.ones_like(network(x)))
    h = inputs = torch.tensor(x, requires_grad=True)
    for i in 0, 2, 4:
        h = torch.nn.functional.linear(h, *map(torch.tensor, weights[i : i + 2]))
        h = torch.nn.functional.layer_norm(h, h.shape[1:]).relu() if i < 4 else h
    h.sum().backward()
    np.testing.assert_allclose(slopes, inputs.grad, atol=1e-6)


@pytest.mark.parametrize("kind", [SAC, TD3])
def test_updates_equal_stable_baselines3s(kind, torch, monkeypatch):
    library, gymnasium = map(pytest.importorskip, ["stable_baselines3", "gymnasium"])
    from stable_baselines3.common.logger import Logger
    from stable_baselines3.common.type_aliases import ReplayBufferSamples

    agent = logged(kind) if kind is SAC else logged(kind, cloning_weight=0)
    env = gymnasium.Env()
    env.observation_space, env.action_space = (gymnasium.spaces.Box(-1, 1, (n,)) for n in (5, 3))
    model = getattr(library, kind.__name__)(
        "MlpPolicy", env, RATE, 10, tau=0.1, gamma=0.9, policy_kwargs={"net_arch": [70, 24]},
        device="cpu", **{"ent_coef": f"auto_{agent.temperature}"} if kind is SAC else {},
    )  # fmt: skip
    model.set_logger(Logger(None, []))
    modules = {"actor": model.actor} | ({"actor.target": model.actor_target} if kind is TD3 else {})
    for i in 0, 1:
        modules[f"critic_{i}"] = model.critic.q_networks[i]
        modules[f"critic_{i}.target"] = model.critic_target.q_networks[i]

    def in_their_order(name):
        *hidden, weight, bias = weights = weights_of(agent, name)
        split = kind is SAC and name == "actor"  # They have a layer for each half of the outputs.
        return [*hidden, weight[:3], bias[:3], weight[3:], bias[3:]] if split else weights

    for name, module in modules.items():
        for parameter, array in zip(module.parameters(), in_their_order(name), strict=True):
            parameter.data.copy_(torch.from_numpy(array))

    draws = []
    monkeypatch.setattr(
        torch.distributions.normal, "_standard_normal", lambda *_, **__: draws.pop(0)
    )
    monkeypatch.setattr(torch.Tensor, "normal_", lambda _, mean, deviation: deviation * draws.pop())
    for _ in range(6):
        batch, *noises = update(agent)
        draws[:] = map(torch.from_numpy, noises)
        ended = np.float32(batch.discount == 0)[:, None]
        columns = batch.obs, batch.action, batch.next_obs, ended, batch.reward[:, None]
        samples = ReplayBufferSamples(*map(torch.from_numpy, columns))
        model.replay_buffer = types.SimpleNamespace(sample=lambda *_, kept=samples, **__: kept)
        model.train(1, ROWS)
        assert agent.loss == pytest.approx(model.logger.name_to_value["train/critic_loss"], 1e-5)

    for name, module in modules.items():
        for parameter, array in zip(module.parameters(), in_their_order(name), strict=True):
            np.testing.assert_allclose(array, parameter.detach(), rtol=0, atol=RATE / 200)
    if kind is SAC:
        assert agent.temperature == pytest.approx(model.log_ent_coef.exp().item(), rel=1e-6)
