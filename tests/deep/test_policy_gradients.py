"""PPO's and TRPO's updates, against the references and Stable-Baselines3."""

import copy
import itertools

import numpy as np
import pytest

from fastrl import reference
from fastrl.deep import PPO, TRPO
from fastrl.reference import nn, policy_gradients as pg

from ..xoshiro import Xoshiro

gymnasium = pytest.importorskip("gymnasium")
spaces = gymnasium.spaces

ACTIONS = {
    "choice": spaces.Discrete(3),
    "choices": spaces.MultiDiscrete([2, 70]),
    "switches": spaces.MultiBinary(3),
    "amounts": spaces.Box(-1, 2, (2,)),
    "mixed": spaces.Tuple((spaces.Discrete(3), spaces.Box(-1, 1, (2,)))),
}
UNSCALED = {"scale_observations": False, "scale_rewards": False, "scale_actions": False}


class Drift(gymnasium.Env):
    """Episodes end by termination or by truncation, and rewards depend on the action."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,))

    def __init__(self, actions, masked=False):
        self.action_space, self.masked = actions, masked

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe()

    def step(self, action):
        self.time += 1
        reward = self.obs[0] * spaces.flatten(self.action_space, action)[0] + 1
        obs, info = self.observe()
        return obs, float(reward), self.np_random.random() < 0.08, self.time == 9, info

    def observe(self):
        self.obs = self.np_random.normal([0, 1, 0], [1, 2, 0.5]).astype(np.float32)
        if not self.masked:
            return self.obs, {}
        masks = tuple(
            np.int8([1, *(self.np_random.random(n - 1) < 0.6)]) for n in self.action_space.nvec
        )
        return self.obs, {"action_mask": masks}


def weights_of(network, sizes):
    """[W, b, W, b, ...], and then any free parameters."""
    flat, weights = network.parameters.astype(float), []
    for inputs, outputs in itertools.pairwise(sizes):
        W, b, flat = np.split(flat, [inputs * outputs, (inputs + 1) * outputs])
        weights += [W.reshape(outputs, inputs), b]
    return [*weights, flat]


def networks_of(agent):
    learned, sizes = agent._learned, agent._actor.sizes
    critic = weights_of(learned.critic, (sizes[0], *agent._settings["critic_hidden"], 1))[:-1]
    return pg.Actor(
        weights_of(learned.actor, sizes), agent._counts, agent._actor.activation
    ), critic


def next_rollout(agent):
    """Learns from one more rollout, and returns it with the order of each of the epochs."""
    random, size = Xoshiro(agent._learned.random), agent._history_every
    order, orders = np.arange(size), []
    for _ in range(agent._settings["epochs"]):
        for i in reversed(range(1, size)):
            j = random.integers(i + 1)
            order[[i, j]] = order[[j, i]]
        orders.append(order.copy())
    agent.learn(size)
    rollout = copy.deepcopy(agent._rollout())
    rollout["truncated"] = np.roll(rollout["first"], -1, 0) & ~rollout["terminated"]
    rollout["truncated"][-1] = False  # The end of a rollout bootstraps either way.
    return {
        name: a[..., 0] if a.shape[-1] == 1 and name != "action" else a
        for name, a in rollout.items()
    }, orders


class Twin:
    """The rest of an agent's update in NumPy: the scaling, the advantages and the batches."""

    def __init__(self, agent):
        self.agent, self.scaled = agent, agent._settings["scale_rewards"]
        self.actor, self.critic = networks_of(agent)
        self.activation = (
            "tanh" if agent._actor.activation == "fourier" else agent._actor.activation
        )
        self.seen, self.returns = np.zeros((0, 3)), np.zeros(0)
        self.weights, self.centre, self.unit = np.zeros(0), 0, int(not self.scaled)

    def steps_and_batches(self):
        rollout, orders = next_rollout(self.agent)
        self.seen = np.r_[self.seen, rollout["observation"].reshape(-1, 3)]
        inputs, next_inputs = (
            self.inputs(rollout[name]) for name in ("observation", "next_observation")
        )
        values = self.values(inputs)
        advantages = reference.gae(
            rollout["reward"], values, self.values(next_inputs), discount=0.9, trace_decay=0.95,
            terminated=rollout["terminated"], truncated=rollout["truncated"],
        )  # fmt: skip
        returns = advantages + values
        self.returns = np.r_[self.returns, returns.ravel()]
        self.weights = np.r_[0.7 * self.weights, np.ones(returns.size)]
        if self.scaled:
            self.centre = np.average(self.returns, weights=self.weights)
            self.unit = np.sqrt(np.cov(self.returns, aweights=self.weights, ddof=0))
        advantages, returns = advantages / self.unit, (returns - self.centre) / self.unit
        columns = inputs, *(rollout[name] for name in ("mask", "action", "log_probability"))
        steps = pg.Steps(*(np.concatenate(column) for column in (*columns, advantages, returns)))
        size = self.agent._settings["batch_size"]
        return steps, [steps(o[i : i + size]) for o in orders for i in range(0, len(o), size)]

    def inputs(self, obs):
        return (obs - self.seen.mean(0)) / self.seen.std(0) if self.scaled else obs

    def values(self, inputs):
        outputs = nn.activations(self.critic, inputs, self.activation)[-1][..., 0]
        return self.centre + self.unit * outputs

    def assert_agrees(self, tolerance):
        actor, critic = networks_of(self.agent)
        for ours, theirs in zip(
            actor.weights + critic, self.actor.weights + self.critic, strict=True
        ):
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance)


CASES = [
    ("choice", {"batch_size": 33}),  # The last batch has one step.
    ("choices", {"hidden": (70,), "activation": "relu"}),
    ("switches", UNSCALED),
    ("amounts", {"rollout_steps": 150, "batch_size": 290}),  # A batch has two shards.
    ("amounts", {"hidden": ()}),
    ("mixed", {"hidden": (100,), "activation": "fourier"}),
]


def build(kind, actions, options):
    usual = {"discount": 0.9, "num_envs": 2, "rollout_steps": 50, "epochs": 2, "batch_size": 40}
    usual |= {"hidden": (20, 10), "entropy_bonus": 0.02, "learning_rate": 3e-3, "seed": 0}
    return kind(Drift(ACTIONS[actions], masked=actions == "choices"), **usual | options)


@pytest.mark.parametrize(("actions", "options"), CASES)
def test_ppo_equals_the_reference(isa, actions, options):
    agent = build(PPO, actions, options | {"clip": 0.02})
    twin = Twin(agent)
    adam = nn.Adam(twin.actor.weights + twin.critic, 1e-5, 0.5)
    for _ in range(3):
        batches = twin.steps_and_batches()[1]
        pg.ppo(
            twin.actor,
            twin.critic,
            adam,
            batches,
            learning_rate=3e-3,
            clip=0.02,
            entropy_bonus=0.02,
        )
        twin.assert_agrees(1e-5)
    assert agent.updates == adam.steps
    assert agent.history["clip_fraction"].max() > 0.02


@pytest.mark.parametrize("search", [{"kl": 0.01, "line_search": False}, {"kl": 0.5}])
@pytest.mark.parametrize(("actions", "options"), CASES)
def test_trpo_equals_the_reference(isa, actions, options, search):
    agent = build(TRPO, actions, options | search | {"conjugate_steps": 4})
    twin = Twin(agent)
    adam = nn.Adam(twin.critic, 1e-5, None)
    for _ in range(2):
        steps, batches = twin.steps_and_batches()
        start = pg.Distribution(twin.actor, steps)
        twin.actor = pg.trpo(twin.actor, steps, conjugate_steps=4, entropy_bonus=0.02, **search)
        for batch in batches:
            adam.step(pg.critic_gradient(twin.critic, batch, twin.activation), 3e-3)
        twin.assert_agrees(1e-4)
        kl = start.divergence(pg.Distribution(twin.actor, steps))
        assert agent.history["kl"][-1] == pytest.approx(kl, rel=1e-3)
        assert 0.1 < kl / search["kl"] < (1 if search.get("line_search", True) else 1.5)


def test_the_references_derivatives_equal_finite_differences():
    twin = Twin(build(TRPO, "mixed", {}))
    steps, actor = twin.steps_and_batches()[0], twin.actor
    rng = np.random.default_rng(0)
    direction = [rng.normal(size=w.shape) for w in actor.weights]

    def moved(length):
        weights = [w + length * d for w, d in zip(actor.weights, direction, strict=True)]
        return pg.Distribution(pg.Actor(weights, actor.counts), steps)

    def along(arrays):
        return sum(np.vdot(a, d) for a, d in zip(arrays, direction, strict=True))

    start, ahead = moved(0), moved(1e-6)
    rise = np.mean((ahead.ratios - start.ratios) * steps.advantages) + ahead.entropy - start.entropy
    assert along(start.gradient(start.ratios * steps.advantages, 1)) == pytest.approx(
        rise / 1e-6, 1e-3
    )
    assert along(start.times_fisher(direction)) == pytest.approx(
        2e10 * start.divergence(moved(1e-5)), 1e-3
    )


@pytest.mark.parametrize(
    ("actions", "target_kl"),
    [("choice", None), ("choices", None), ("amounts", None), ("amounts", 2e-3)],
)
def test_ppo_equals_stable_baselines3(torch, monkeypatch, actions, target_kl):
    sb3 = pytest.importorskip("stable_baselines3")
    env = Drift(ACTIONS[actions])
    shared = {"batch_size": 40, "learning_rate": 3e-3, "target_kl": target_kl}
    ours = PPO(
        env,
        discount=0.9,
        rollout_steps=100,
        epochs=4,
        entropy_bonus=0.02,
        seed=0,
        **shared | UNSCALED,
    )
    with pytest.warns(UserWarning, match="truncated mini-batch"):
        theirs = sb3.PPO(
            "MlpPolicy", env, gamma=0.9, n_steps=100, n_epochs=4, ent_coef=0.02, **shared
        )
    theirs.set_logger(sb3.common.logger.Logger(None, []))
    policy, buffer = theirs.policy, theirs.rollout_buffer
    parameters = [
        *policy.mlp_extractor.policy_net.parameters(), *policy.action_net.parameters(),
        getattr(policy, "log_std", torch.zeros(0)),
        *policy.mlp_extractor.value_net.parameters(), *policy.value_net.parameters(),
    ]  # fmt: skip

    def our_weights():
        actor, critic = networks_of(ours)
        return zip(parameters, actor.weights + critic, strict=True)

    for parameter, weights in our_weights():
        parameter.data[:] = torch.tensor(weights)
    for _ in range(1 if target_kl else 3):
        rollout, orders = next_rollout(ours)
        buffer.reset()
        with torch.no_grad():
            obs, next_obs = (
                torch.tensor(rollout[name]).float() for name in ("observation", "next_observation")
            )
            for t, action in enumerate(rollout["action"]):
                taken = torch.tensor(action[:, 0] if actions == "choice" else action)
                value, log_probability, _ = policy.evaluate_actions(obs[t], taken)
                ahead = policy.predict_values(next_obs[t])
                reward = rollout["reward"][t] + 0.9 * ahead.item() * rollout["truncated"][t]
                buffer.add(
                    obs[t].numpy(), action, reward, rollout["first"][t], value, log_probability
                )
        buffer.compute_returns_and_advantage(ahead, rollout["terminated"][-1])
        monkeypatch.setattr(np.random, "permutation", lambda _, orders=orders: orders.pop(0))
        theirs.train()

        for parameter, weights in our_weights():
            np.testing.assert_allclose(weights, parameter.detach(), rtol=0, atol=5e-6)
        logged, history = theirs.logger.name_to_value, ours.history
        for name, figure in {
            "policy_gradient_loss": history["policy_loss"], "value_loss": history["value_loss"],
            "entropy_loss": -history["entropy"], "clip_fraction": history["clip_fraction"],
            "explained_variance": history["explained_variance"],
        }.items():  # fmt: skip
            assert figure[-1] == pytest.approx(logged[f"train/{name}"], rel=1e-4, abs=1e-6), name
    assert (ours.updates < 12) == bool(target_kl)
