"""Whole updates, against the reference and against PyTorch. A copy of a buffer draws as it does."""

import copy

import numpy as np
import pytest

from fastrl.deep import DQN
from fastrl.reference.deep import DQNUpdate, Units
from fastrl.schedules import linear

RULES = [
    {"loss": "huber"},
    {"loss": "squared", "max_gradient_norm": None},
    {"loss": "huber", "double": True, "max_gradient_norm": 0.05, "adam_epsilon": 1e-4},
]
REPLAY = [{"n_step": 1}, {"prioritized": True, "n_step": 3}]
UNSCALED = {"scale_observations": False, "scale_rewards": False}
USUAL = {"discount": 0.9, "learning_rate": 1e-2, "batch_size": 70, "gradient_steps": 0, "seed": 0}


def fill(agent):
    """Gives the agent transitions with errors on both sides of 1, and with masks."""
    rng, steps = np.random.default_rng(0), 200
    x, mask = rng.normal(size=(steps + 1, 4)).astype(np.float32), rng.random((steps + 1, 2)) < 0.8
    mask[~mask.any(1)] = True
    agent.buffer.extend(
        {"x": x[:-1], "mask": mask[:-1]},
        rng.integers(2, size=steps),
        rng.normal(size=steps),
        {"x": x[1:], "mask": mask[1:]},
        rng.random(steps) < 0.1,
        rng.random(steps) < 0.1,
    )
    return agent


def assert_weights_close(ours, theirs):
    # A step is up to 1e-2. Where a gradient nearly cancels, Adam magnifies its rounding.
    differences = np.concatenate([(a - b).ravel() for a, b in zip(ours, theirs, strict=True)])
    assert np.quantile(np.abs(differences), 0.99) < 1e-6
    assert np.abs(differences).max() < 2e-4


@pytest.mark.parametrize("replay", REPLAY, ids=str)
@pytest.mark.parametrize("rule", RULES, ids=str)
def test_updates_equal_the_reference(isa, cart_pole, rule, replay):
    agent = fill(DQN(cart_pole, hidden=(70, 40), **USUAL, **rule, **replay))
    reference = DQNUpdate(agent._network.weights, learning_rate=1e-2, **rule)
    s, prioritized = agent.buffer.get(agent.buffer.ids, n_step=1), "prioritized" in replay
    units = Units(s.obs["x"], s.reward, s.next_obs["x"], s.terminated, s.truncated, discount=0.9)
    for _ in range(6):
        b = copy.deepcopy(agent.buffer).sample(70)
        obs, next_obs = units.inputs(b.obs["x"]), units.inputs(b.next_obs["x"])
        loss, errors = reference(
            *(obs, b.action, b.reward / units.value, next_obs, b.discount, b.next_obs["mask"]),
            b.weights if prioritized else 1,
        )
        assert agent.update() == pytest.approx(loss, rel=1e-5)
        if prioritized:
            priorities = agent.buffer.priorities[b.ids]
            np.testing.assert_allclose(priorities ** (1 / 0.6), np.abs(errors), atol=1e-4)
    assert agent.updates == 6
    assert_weights_close(agent._network.weights, reference.weights)


def test_updates_equal_plain_pytorch(torch, cart_pole):
    agent = fill(DQN(cart_pole, hidden=(256, 256), max_gradient_norm=0.3, **USUAL, **UNSCALED))
    network, target = agent.to_torch(), agent.to_torch()
    optimizer = torch.optim.Adam(network.parameters(), lr=1e-2)
    for _ in range(5):
        b = copy.deepcopy(agent.buffer).sample(70).to_torch()
        ahead = target(b.next_obs["x"]).detach().where(b.next_obs["mask"], -torch.inf).amax(1)
        values = network(b.obs["x"])[range(70), b.action]
        loss = torch.nn.functional.mse_loss(values, b.reward + b.discount * ahead)
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 0.3)
        optimizer.step()
        assert agent.update() == pytest.approx(loss.item(), rel=1e-5)
    assert_weights_close(agent.network.weights, [p.detach().numpy() for p in network.parameters()])


@pytest.mark.parametrize("options", [rule | REPLAY[i % 2] for i, rule in enumerate(RULES)], ids=str)
def test_both_agents_take_the_same_course(torch, cart_pole, options):
    from fastrl.deep import TorchDQN

    options = USUAL | options | {"gradient_steps": 1, "train_every": 10, "target_every": 30}
    options |= {"learning_starts": 20, "epsilon": 0.3}
    compiled = fill(DQN(cart_pole, **options))
    scaled = {"scale_observations": True, "scale_rewards": True}
    on_torch = fill(TorchDQN(cart_pole, compiled._network.to_torch(), **options, **scaled))
    compiled.learn(100), on_torch.learn(100)
    assert compiled.updates == on_torch.updates == 8
    np.testing.assert_array_equal(compiled.episode_returns, on_torch.episode_returns)
    pairs = (compiled._network, on_torch.network), (compiled._target, on_torch.target_network)
    for ours, theirs in pairs:
        assert_weights_close(ours.weights, [p.detach().numpy() for p in theirs.parameters()])


def test_the_target_follows_at_its_period_and_before_that_steps_updates(cart_pole):
    periods = {"learning_starts": 0, "train_every": 1, "target_every": 10}
    agent = DQN(cart_pole, discount=0.9, seed=0, **periods, **UNSCALED)
    first = agent.network.weights
    ninth = agent.learn(9).network.weights
    np.testing.assert_equal(agent.target_network.weights, first)
    np.testing.assert_equal(agent.learn(10).target_network.weights, ninth)


def test_the_moments_of_dead_units_never_become_denormal(cart_pole):
    agent = fill(DQN(cart_pole, hidden=(8,), **USUAL))
    agent.update()
    W, b, *rest = agent.network.weights
    agent.network.weights = [W, b - 100, *rest]
    for _ in range(900):
        agent.update()
    means = np.abs(agent._get_networks()["adam.mean"])
    assert means[means > 0].min() > np.finfo(np.float32).tiny
    assert (means == 0).any()


def test_calls_of_update_move_the_target_at_its_period(make, kind, cart_pole, tmp_path):
    def in_step(agent):
        pair = [network(x) for network in (agent.network, agent.target_network)]
        return (pair[0] == pair[1]).all()

    x = np.ones(4) if kind is DQN else pytest.importorskip("torch").ones(4)
    agent, seen = fill(make(target_every=3)), []
    for _ in range(7):
        agent.update()
        seen.append(in_step(agent))
        agent.save(tmp_path / "agent.npz")
        agent = kind.load(tmp_path / "agent.npz", cart_pole)
    assert seen == [False, False, True, False, False, True, False]


def test_an_update_after_each_step_is_what_learn_does(cart_pole):
    options = {"discount": 0.9, "learning_starts": 0, "target_every": 5, "seed": 0}
    by_hand = DQN(cart_pole, gradient_steps=0, **options)
    for _ in range(33):
        by_hand.learn(1).update()
    whole = DQN(cart_pole, train_every=1, **options).learn(33)
    np.testing.assert_equal(by_hand.network.weights, whole.network.weights)


def add_rewards(agent, rewards):
    obs = {"x": np.ones(4, np.float32), "mask": np.ones(2, bool)}
    for reward in rewards:
        agent.buffer.add(obs, 0, reward, obs, False, False)
    return agent


@pytest.mark.parametrize("n_step", [1, 3])
def test_rewards_added_by_hand_are_clipped(make, kind, cart_pole, n_step, tmp_path):
    raw, clipped = (make(reward_clip=1, n_step=n_step, capacity=16) for _ in range(2))
    for rewards in np.random.default_rng(0).normal(0, 2, (3, 20)):
        add_rewards(raw, rewards).save(tmp_path / "agent.npz")
        raw = kind.load(tmp_path / "agent.npz", cart_pole)
        assert raw.update() == add_rewards(clipped, rewards.clip(-1, 1)).update()


def test_calls_of_update_advance_a_schedule(make, kind, cart_pole, tmp_path):
    agent, moved = (
        add_rewards(make(learning_rate=linear(0.01, 0, steps=3), **UNSCALED), [1] * 9),
        [],
    )
    for _ in range(5):
        before = agent.q_values(np.ones(4))
        agent.update()
        moved.append((agent.q_values(np.ones(4)) != before).any())
        agent.save(tmp_path / "agent.npz")
        agent = kind.load(tmp_path / "agent.npz", cart_pole)
    assert moved == [True, True, True, False, False]
    with pytest.raises(ValueError, match="learning_rate: is scheduled by episodes"):
        add_rewards(make(learning_rate=linear(0.01, 0, episodes=3)), [1]).update()
