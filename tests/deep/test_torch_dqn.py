import pathlib
import runpy
import time
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fastrl

gymnasium = pytest.importorskip("gymnasium")
nn = pytest.importorskip("torch").nn
pytestmark = pytest.mark.usefixtures("torch")
TorchDQN = fastrl.deep.TorchDQN


class Catch(gymnasium.Env):
    """A ball falls down one of 5 columns, and a paddle should be there when it lands."""

    observation_space = gymnasium.spaces.Box(0, 1, (1, 6, 5), np.float32)
    action_space = gymnasium.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row, self.column, self.paddle = 0, self.np_random.integers(5), 2
        return self.picture(), {}

    def step(self, action):
        self.row, self.paddle = self.row + 1, min(max(self.paddle + action - 1, 0), 4)
        landed = self.row == 4
        return self.picture(), float(landed and self.paddle == self.column), landed, False, {}

    def picture(self):
        pixels = np.zeros((1, 6, 5), np.float32)
        pixels[0, [self.row, 5], [self.column, self.paddle]] = 1
        return pixels


@pytest.fixture(scope="module")
def example():
    pytest.importorskip("matplotlib")
    path = pathlib.Path(__file__).parents[2] / "examples/auxiliary_losses.py"
    return types.SimpleNamespace(**runpy.run_path(str(path)))


def test_a_game_is_learned_from_pixels(torch):
    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Conv2d(1, 8, 3), nn.ReLU(), nn.Flatten(), nn.LazyLinear(64), nn.ReLU(), nn.Linear(64, 3)
    )
    options = {"learning_starts": 500, "target_every": 50, "learning_rate": 3e-3, "epsilon": 0.5}
    agent = TorchDQN(Catch(), network, discount=0.9, seed=0, **options)
    assert agent.evaluate(40).mean() < 0.5
    agent.learn(3000, callback=lambda agent: agent.evaluate(40).min() == 1, every=200)
    assert agent.evaluate(40, seed=1).min() == 1


def test_stacked_frames_are_stored_once_as_bytes_for_the_nature_network(toy_env):
    space = gymnasium.spaces.Box(0, 255, (84, 84), np.uint8)
    env = toy_env(space, lambda t: np.full((84, 84), t % 256, np.uint8))
    env = gymnasium.wrappers.FrameStackObservation(env, 4)
    agent = TorchDQN(env, discount=0.9, capacity=500, learning_starts=999, batch_size=2).learn(1000)
    assert agent.updates == 1
    assert agent.buffer.nbytes < 2 * 500 * 84 * 84
    assert agent.buffer.get([704]).obs["x"][0, :, 0, 0].tolist() == [189, 190, 191, 192]
    assert sum(p.numel() for p in agent.network.parameters()) == 1_684_128 + 513 * 2


def test_the_nature_network_takes_channels_first_or_last(torch):
    first, last = (fastrl.deep.nature_cnn(shape, 5) for shape in [(3, 36, 50), (36, 50, 3)])
    last.load_state_dict(first.state_dict())
    images = 255 * torch.rand(2, 3, 36, 50)
    torch.testing.assert_close(first(images), last(images.movedim(1, -1)))
    with pytest.raises(ValueError, match="shape: must be an image's, with sides from 36"):
        fastrl.deep.nature_cnn((3, 35, 50), 5)


def test_an_atari_game_is_prepared_and_played(capfd):
    pytest.importorskip("ale_py"), pytest.importorskip("cv2")
    agent = TorchDQN(
        fastrl.deep.make_atari("Pong"), discount=0.99, learning_starts=20, batch_size=2
    )
    frames = agent.learn(28).buffer.get([27]).obs["x"]
    assert (frames.shape, frames.dtype, agent.updates) == ((1, 4, 84, 84), np.uint8, 2)
    assert capfd.readouterr() == ("", "")


def test_dropout_and_batch_norm_resume_exactly_and_leave_the_global_generator(
    torch, cart_pole, assert_same, tmp_path
):
    def network():
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 2))

    options = {"discount": 0.9, "learning_starts": 10, "train_every": 5, "epsilon": 0.1, "seed": 0}
    whole, part = (TorchDQN(cart_pole, network(), **options) for _ in range(2))
    part.learn(30).save(tmp_path / "agent.npz")
    with pytest.raises(TypeError, match="network: is not stored in a file"):
        TorchDQN.load(tmp_path / "agent.npz", cart_pole)
    with pytest.raises(ValueError, match="the saved modules differ"):
        TorchDQN.load(tmp_path / "agent.npz", cart_pole, network=nn.Linear(4, 2))
    loaded = TorchDQN.load(tmp_path / "agent.npz", cart_pole, network=network())
    before = torch.get_rng_state()
    assert_same(loaded.learn(30), whole.learn(60))
    assert torch.equal(before, torch.get_rng_state())


def test_agents_in_threads_keep_their_random_numbers_apart(torch, cart_pole, assert_same):
    def new(seed):
        torch.manual_seed(seed)
        network = nn.Sequential(nn.Linear(4, 8), nn.Dropout(), nn.Linear(8, 2))
        network[0].register_forward_hook(lambda *_: time.sleep(1e-4))  # Lets the other one run.
        return TorchDQN(cart_pole, network, discount=0.9, learning_starts=10, seed=seed)

    together, alone = ([new(seed) for seed in range(2)] for _ in range(2))
    before = torch.get_rng_state()
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda agent: agent.learn(30), together))
    assert torch.equal(before, torch.get_rng_state())
    for one, other in zip(together, alone, strict=True):
        assert_same(one, other.learn(30))


def test_an_infinite_constant_in_a_module_is_no_divergence(torch, cart_pole, tmp_path):
    network = nn.Linear(4, 2)
    network.register_buffer("attention_mask", torch.tensor(-np.inf))
    TorchDQN(cart_pole, network, discount=0.9).learn(5).save(tmp_path / "agent.npz")
    assert TorchDQN.load(tmp_path / "agent.npz", cart_pole, network=network).steps == 5


def test_a_wrong_network_or_hook_is_named(cart_pole):
    with pytest.raises(ValueError, match=r"network: must give a value per action, \(2, 2\)"):
        TorchDQN(cart_pole, nn.Linear(4, 3), discount=0.9)
    with pytest.raises(ValueError, match=r"network: fails on a float32 batch of shape \(2, 4\)"):
        TorchDQN(cart_pole, nn.Linear(5, 2), discount=0.9)
    with pytest.raises(ValueError, match="device: 'cuda:99' cannot be used here"):
        TorchDQN(cart_pole, discount=0.9, device="cuda:99")
    with pytest.raises(
        TypeError, match=r"network: is needed, as observations of shape \(1, 6, 5\)"
    ):
        TorchDQN(Catch(), discount=0.9)
    agent = TorchDQN(cart_pole, discount=0.9, auxiliary=lambda agent, batch: batch.reward)
    with pytest.raises(
        TypeError, match=r"auxiliary: must return a tensor of shape \(\), not shape"
    ):
        agent.learn(5).update()


def test_an_auxiliary_loss_is_added_and_trains_the_network(cart_pole):
    def pull_to_five(agent, batch):
        return 100 * (agent.network(batch.obs) - 5).square().mean()

    agent = TorchDQN(cart_pole, discount=0, auxiliary=pull_to_five, learning_rate=0.01, seed=0)
    assert agent.learn(100).update() > 2000
    for _ in range(100):
        agent.update()
    assert agent.q_values(np.zeros(4)) == pytest.approx([5, 5], abs=0.3)


def test_unreal_draws_rewarded_and_unrewarded_steps_equally(example, toy_env):
    env = toy_env(
        gymnasium.spaces.Discrete(1), lambda t: 0, lambda t: (t % 20 == 0) * (-1.0) ** (t // 20)
    )
    agent, unreal = TorchDQN(env, discount=0.9, capacity=50), example.Unreal()
    for steps, rewarded in (5, 0), (40, 16), (0, 16), (30, 16), (200, 16):
        buffer = agent.learn(steps).buffer
        rewards = buffer.get(unreal.balanced_ids(buffer, 32)).reward
        assert (len(rewards), np.count_nonzero(rewards)) == (32, rewarded)


def test_unreals_pixel_control_has_its_target(torch, example):
    obs, next_obs = torch.zeros(2, 2, 3, 6, 6)
    next_obs[:, 0, 0, 2] = 12  # One of the 12 entries of cell 1.
    batch = fastrl.replay.Batch(
        obs=obs,
        next_obs=next_obs,
        action=torch.tensor([0, 0]),
        terminated=torch.tensor([False, True]),
    )
    unreal = example.Unreal()
    unreal.cell_values.bias.data = torch.arange(4.0).repeat_interleave(9)  # The action's number.
    loss = unreal.pixel_control(lambda obs: torch.zeros(len(obs), example.FEATURES), batch)
    assert loss.item() == pytest.approx((8 * 2.7**2 + 3.7**2 + 1) / 2)


def test_unreals_heads_are_trained_and_saved(torch, example, tmp_path):
    agent, fresh = (example.make_agent(True, 1000, seed=0) for _ in range(2))
    agent.learn(240).save(tmp_path / "agent.npz")
    trained, heads = agent._auxiliary, fresh._auxiliary
    assert not any(map(torch.equal, trained.parameters(), heads.parameters()))
    TorchDQN.load(tmp_path / "agent.npz", example.Orchard(), network=fresh.network, auxiliary=heads)
    assert all(map(torch.equal, trained.parameters(), heads.parameters()))
