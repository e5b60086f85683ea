"""TorchDQN with modules, modes and devices as people have them."""

import contextlib
import copy
import json
import pathlib
import pickle

import numpy as np
import pytest

import fastrl

torch = pytest.importorskip("torch")
nn = torch.nn
pytestmark = [
    pytest.mark.usefixtures("torch"),
    pytest.mark.filterwarnings("ignore:.*torch.jit"),
]
TorchDQN = fastrl.deep.TorchDQN

KEPT = pathlib.Path(__file__).parents[1] / "checkpoints"
SHORT = {"discount": 0.9, "learning_starts": 8, "batch_size": 8, "target_every": 3, "seed": 0}
SHORT |= {"train_every": 1}
INPUTS = np.eye(4)


class Casting(nn.Linear):
    def forward(self, obs):
        return super().forward(obs.to(self.weight.dtype)).real


class Autocasting(nn.Linear):
    def forward(self, obs):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            return super().forward(obs)


def channels_last():
    image = nn.Linear(4, 27), nn.Unflatten(1, (3, 3, 3)), nn.Conv2d(3, 4, 2), nn.BatchNorm2d(4)
    network = nn.Sequential(*image, nn.Flatten(), nn.Linear(16, 2))
    network[0].requires_grad_(False)
    return network.to(memory_format=torch.channels_last)


def plain(view=lambda weight: weight):
    network = nn.Linear(4, 2)
    network.weight = nn.Parameter(view(network.weight.detach()))
    return network


def transposed():
    return plain(lambda weight: weight.T.contiguous().T)


def with_gaps():
    return plain(lambda weight: weight.repeat_interleave(2, 1)[:, ::2])


def tied():
    network = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4), nn.Linear(4, 2))
    network[2].weight = network[0].weight
    return network


def scripted():
    return torch.jit.script(plain())


def traced():
    return torch.jit.trace(plain(), torch.ones(1, 4))


def compiled():
    return torch.compile(plain(), backend="eager")


def test_a_scripted_networks_copy_can_still_learn(cart_pole):
    module = TorchDQN(cart_pole, scripted(), discount=0.9).to_torch()
    assert all(p.requires_grad and p.is_leaf for p in module.parameters())


def seeded(build):
    torch.manual_seed(0)
    return build()


@pytest.mark.parametrize(
    "build",
    [channels_last, transposed, with_gaps, tied, scripted, traced]
    + [
        pytest.param(lambda dtype=dtype: Casting(4, 2, dtype=dtype), id=str(dtype))
        for dtype in (torch.bfloat16, torch.float64, torch.complex64)
    ],
)
def test_any_module_resumes_exactly(build, cart_pole, assert_same, tmp_path):
    agent = TorchDQN(cart_pole, seeded(build), **SHORT).learn(12)
    agent.save(tmp_path / "agent.npz")
    loaded = TorchDQN.load(tmp_path / "agent.npz", cart_pole, network=build())
    unpickled = pickle.loads(pickle.dumps(agent))
    agent.learn(4)
    for twin in loaded, unpickled:
        assert_same(twin.learn(4), agent)


@pytest.mark.parametrize(
    "build",
    [transposed, with_gaps, scripted, traced, pytest.param(compiled, marks=pytest.mark.slow)],
)
def test_a_modules_form_does_not_change_what_it_learns(build, cart_pole, tmp_path):
    usual, other = (TorchDQN(cart_pole, seeded(b), **SHORT).learn(16) for b in (plain, build))
    other.save(tmp_path / "agent.npz")
    loaded = TorchDQN.load(tmp_path / "agent.npz", cart_pole, network=plain())
    expected = usual.learn(4).q_values(INPUTS)
    for agent in other, loaded:
        np.testing.assert_allclose(agent.learn(4).q_values(INPUTS), expected, atol=1e-6)


def test_a_module_may_change_its_layout_or_thaw_between_calls(cart_pole):
    usual, changed = (TorchDQN(cart_pole, seeded(channels_last), **SHORT) for _ in range(2))
    frozen = usual.learn(12).network[0].weight.clone()
    changed.learn(12).network.to(memory_format=torch.contiguous_format)
    for agent in usual, changed:
        agent.network.requires_grad_(True)
        assert not torch.equal(agent.learn(4).network[0].weight, frozen)
    torch.testing.assert_close(changed.network[2].weight, usual.network[2].weight)


@pytest.mark.parametrize(
    ("layer", "mode"),
    [
        (Autocasting, contextlib.nullcontext),
        (nn.Linear, lambda: torch.autocast("cpu", dtype=torch.bfloat16)),
        (nn.Linear, torch.no_grad),
        (nn.Linear, torch.inference_mode),
    ],
    ids=["autocast inside", "autocast around", "no_grad", "inference_mode"],
)
def test_pytorchs_modes_change_only_the_rounding(layer, mode, cart_pole, tmp_path):
    options = SHORT | {"learning_rate": 0.02, "epsilon": 1, "double": True, "prioritized": True}
    usual = TorchDQN(cart_pole, seeded(lambda: nn.Linear(4, 2)), **options).learn(30)
    network = seeded(lambda: layer(4, 2))
    with mode():
        TorchDQN(cart_pole, network, **options).learn(20).save(tmp_path / "agent.npz")
        agent = TorchDQN.load(tmp_path / "agent.npz", cart_pole, network=network)
        for _ in range(10):
            agent.learn(1).act(np.ones(4), greedy=True)
        values = agent.q_values(INPUTS)
    np.testing.assert_allclose(values, usual.q_values(INPUTS), atol=0.05)


@pytest.mark.parametrize("mode", [lambda: torch.autocast("cpu"), torch.inference_mode])
def test_priors_and_attacks_work_in_those_modes_too(mode):
    rng, network = np.random.default_rng(0), seeded(plain)
    obs, action = rng.normal(size=(32, 4)), rng.integers(2, size=32)

    def results():
        data = obs, action, obs[:, 0] > 0, obs + action[:, None]
        encoder = fastrl.deep.fit_priors(*data, updates=15, learning_rate=0.03, seed=0)
        return encoder[1][1].weight.detach(), fastrl.deep.fgsm(network, obs, 0.5)

    with mode():
        inside = results()
    for ours, usual in zip(inside, results(), strict=True):
        np.testing.assert_allclose(ours, usual, atol=0.03)


def test_values_are_those_of_evaluation_mode(cart_pole):
    agent = TorchDQN(cart_pole, nn.Sequential(nn.Dropout(), plain()), discount=0.9)
    expected = agent.q_values(INPUTS)
    agent.network.train()
    np.testing.assert_array_equal(agent.q_values(INPUTS), expected)
    assert agent.network.training


def test_a_checkpoint_or_a_pickle_from_a_missing_device_opens_here(cart_pole, tmp_path):
    agent, path = TorchDQN(cart_pole, **SHORT).learn(12), tmp_path / "agent.npz"
    agent._settings["device"] = "xpu:99"
    agent.save(path)
    with np.load(path) as saved:
        assert json.loads(saved["fastrl"].item())["settings"]["plain"]["device"] == "xpu:99"
    twins = TorchDQN.load(path, cart_pole), pickle.loads(pickle.dumps(agent))
    expected = agent.learn(4).q_values(INPUTS)
    for twin in twins:
        np.testing.assert_allclose(twin.learn(4).q_values(INPUTS), expected, atol=1e-5)
    with pytest.raises(ValueError, match="device: 'xpu:99' cannot be used here"):
        TorchDQN.load(path, cart_pole, device="xpu:99")


def test_the_first_releases_moments_reach_the_right_parameters(cart_pole):
    """Its files numbered only the parameters that were not frozen. The values are its own."""
    loaded = TorchDQN.load(KEPT / "TorchDQN.frozen.npz", cart_pole, network=channels_last())
    unpickled = pickle.loads((KEPT / "TorchDQN.frozen.pickle").read_bytes())
    for agent in loaded, unpickled:
        assert agent.q_values(np.ones(4)) == pytest.approx([-0.400264, 0.341668], abs=1e-5)
        agent.update(), agent.update()
        assert agent.network[2].weight[0, :, 0, 1].tolist() == pytest.approx(
            [-0.000932, 0.269242, -0.250782], abs=1e-5
        )


@pytest.mark.filterwarnings("ignore:.*weight_norm")
@pytest.mark.parametrize("norm", [nn.utils.weight_norm, nn.utils.spectral_norm])
def test_a_module_that_keeps_computed_weights_is_copied(norm, cart_pole, assert_same):
    agent = TorchDQN(cart_pole, norm(nn.Linear(4, 2)), **SHORT).learn(12)
    module, twin = agent.to_torch(), copy.deepcopy(agent)
    fastrl.deep.fgsm(agent.network.train(), INPUTS, 0.1)
    np.testing.assert_array_equal(module(torch.eye(4)).detach(), agent.q_values(INPUTS))
    assert_same(twin.learn(4), agent.learn(4))


def test_only_a_frozen_part_keeps_its_statistics(cart_pole):
    frozen, live = (nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)) for _ in range(2))
    network = nn.Sequential(frozen.requires_grad_(False).eval(), live, nn.Linear(4, 2))
    TorchDQN(cart_pole, network, **SHORT).learn(12)
    assert live[1].num_batches_tracked == 4
    obs = np.random.default_rng(0).normal(size=(20, 4))
    fastrl.deep.fit_priors(obs, [0] * 20, obs[:, 0], -obs, network=network, updates=1)
    assert frozen[1].num_batches_tracked == 0


def test_plain_layers_never_touch_the_global_generator(cart_pole, monkeypatch):
    network, before = channels_last(), torch.get_rng_state()
    monkeypatch.delattr(torch, "set_rng_state")
    for given in None, network:
        TorchDQN(cart_pole, given, epsilon=0, **SHORT).learn(12)
    assert torch.equal(before, torch.get_rng_state())


def test_draws_in_a_hook_come_from_the_agents_seed(cart_pole):
    network = plain()
    agent, before = TorchDQN(cart_pole, network, **SHORT), torch.get_rng_state()
    network.register_forward_hook(lambda module, obs, values: values + torch.rand(()))
    agent.learn(12)
    assert torch.equal(before, torch.get_rng_state())


def test_the_default_network_for_images_starts_as_pytorch_would_start_it():
    from fastrl.deep._networks import default

    state = torch.manual_seed(0).get_state()
    ours = default((1, 36, 36), np.dtype(np.uint8), 2, state)
    theirs = fastrl.deep.nature_cnn((1, 36, 36), 2)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
    assert torch.equal(state, torch.get_rng_state())


def test_pickles_of_the_networks_that_fastrl_builds_name_no_private_file():
    obs = np.random.default_rng(0).normal(size=(9, 4))
    encoder = fastrl.deep.fit_priors(obs, [0] * 9, obs[:, 0], -obs, updates=0)
    for network in encoder, fastrl.deep.nature_cnn((1, 36, 36), 2):
        pickled = pickle.dumps(network)
        assert b"fastrl.deep._" not in pickled
        assert type(pickle.loads(pickled)[0]) is type(network[0])
    for module, name in ("_networks", "_Pixels"), ("_priors", "_Standardize"):  # As released.
        assert issubclass(pickle.loads(f"cfastrl.deep.{module}\n{name}\n.".encode()), nn.Module)
