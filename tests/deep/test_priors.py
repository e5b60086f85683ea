import itertools

import numpy as np
import pytest

import fastrl

pytestmark = pytest.mark.usefixtures("torch")


def test_the_losses_equal_their_definitions(torch):
    rng = np.random.default_rng(0)
    (s, s_next), (a, r) = rng.normal(size=(2, 12, 3)), rng.integers(3, size=(2, 12))
    d, norm = s_next - s, np.linalg.norm
    pairs = [(i, j) for i, j in itertools.combinations(range(12), 2) if a[i] == a[j]]
    k = {(i, j): np.exp(-(norm(s[i] - s[j]) ** 2)) for i, j in pairs}
    expected = {
        "temporal": np.mean(norm(d, axis=1) ** 2),
        "causality": np.mean([k[i, j] for i, j in pairs if r[i] != r[j]]),
        "proportionality": np.mean([(norm(d[i]) - norm(d[j])) ** 2 for i, j in pairs]),
        "repeatability": np.mean([k[i, j] * norm(d[i] - d[j]) ** 2 for i, j in pairs]),
    }
    losses = fastrl.deep.prior_losses(*map(torch.tensor, (s, a, r, s_next)))
    assert {name: loss.item() for name, loss in losses.items()} == pytest.approx(expected)


@pytest.mark.parametrize("actions", [[0, 1, 2], [0, 0, 0]])
def test_standing_still_and_having_no_pairs_give_finite_gradients(torch, actions):
    state = torch.ones(3, 2, requires_grad=True)
    losses = fastrl.deep.prior_losses(state, torch.tensor(actions), torch.zeros(3), state)
    sum(losses.values()).backward()
    assert not state.grad.any()


@pytest.fixture
def walk():
    """Steps along a line, whose position is mixed with five louder, drifting distractors."""
    rng = np.random.default_rng(0)
    action, hidden = rng.integers(2, size=1000), rng.normal(size=(1000, 6)) * [1, 3, 3, 3, 3, 3]
    moved = hidden + np.c_[0.2 * action - 0.1, rng.normal(size=(1000, 5))]
    mixing = np.linalg.qr(rng.normal(size=(6, 6)))[0]
    return hidden[:, 0], (hidden @ mixing, action, moved[:, 0] > 0.5, moved @ mixing)


@pytest.mark.parametrize("unit", [1, 1e6])
def test_the_position_is_found_among_distractors(torch, walk, unit):
    position, (obs, action, reward, next_obs) = walk
    before = torch.get_rng_state()
    options = {"size": 1, "updates": 150, "batch_size": 64, "learning_rate": 0.03, "seed": 0}
    encoder = fastrl.deep.fit_priors(unit * obs, action, reward, unit * next_obs, **options)
    assert abs(np.corrcoef(encoder(unit * obs).detach()[:, 0], position)[0, 1]) > 0.98
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"action": np.zeros(5)}, r"action: must have shape \(1000,\)"),
        ({"action": np.full(1000, 0.5)}, "action: must be a whole number"),
        ({"next_obs": np.zeros((1000, 5))}, r"next_obs: must have shape \(1000, 6\)"),
        ({"obs": np.full((1000, 6), np.nan)}, "obs: must be finite"),
        ({"reward": np.ones(1000)}, "reward: never differs"),
        ({"weights": {"casuality": 1}}, "weights: has 'casuality'"),
    ],
)
def test_bad_input_is_named(walk, change, message):
    arguments = dict(zip(["obs", "action", "reward", "next_obs"], walk[1], strict=True))
    with pytest.raises(ValueError, match=message):
        fastrl.deep.fit_priors(**arguments | change)
