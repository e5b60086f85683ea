import copy
import functools
import pickle

import numpy as np
import pytest

import fastrl
from fastrl.reference import nn as layers, search as reference
from fastrl.search import PUCT, UCT, AlphaZero, Game, connect_four, tic_tac_toe

SMALL = {"simulations": 8, "convolutions": [(8, 2, 1)], "hidden": (16,), "seed": 0}
SMALL |= {"train_every": 6, "batch_size": 16, "capacity": 100}

# Pig, with a die of four sides: roll again, which a 1 makes you regret, or bank the turn's points.
GOAL, ROLL, HOLD = 8, 0, 1
MINE, THEIRS, AT_RISK, PLAYER, ROLLING = range(5)


def play_pig(state, move, params):
    if not state[ROLLING] and move == ROLL:
        state[ROLLING] = 1
    elif state[ROLLING] and move > 0:
        state[AT_RISK], state[ROLLING] = state[AT_RISK] + move + 1, 0
    else:
        banked = state[MINE] + (0 if state[ROLLING] else state[AT_RISK])
        state[MINE], state[THEIRS] = state[THEIRS], banked
        state[AT_RISK], state[PLAYER], state[ROLLING] = 0, 1 - state[PLAYER], 0
    won = state[MINE] + state[AT_RISK] >= GOAL
    return params.prize * won, won


@pytest.fixture(scope="module")
def compiled_pig():
    return Game(
        np.zeros(5, int),
        play_pig,
        lambda state: (True, state[AT_RISK] > 0, False, False),
        moves=4,
        player=lambda state: state[PLAYER],
        chance=lambda state, params: params.die * state[ROLLING],
        observe=lambda state, params: state[:3] * params.unit,
        observation_shape=3,
        params={"prize": 1.0, "die": np.zeros(4), "unit": 1.0},
    )


@pytest.fixture
def pig(compiled_pig):
    compiled_pig.params = {"prize": 1.0, "die": np.array([0.4, 0.1, 0.2, 0.3]), "unit": 1.0}
    return compiled_pig


@functools.cache
def solved_pig():
    """The worth of rolling and of holding, by (mine, theirs, at risk), from value iteration."""
    q = {s: (0, 0) for s in np.ndindex(GOAL, GOAL, GOAL) if s[MINE] + s[AT_RISK] < GOAL}

    def value(*state):
        return max(q[state]) if state in q else 1

    for _ in range(40):
        for a, b, risk in q:
            faces = [-value(b, a, 0), *(value(a, b, risk + face) for face in (2, 3, 4))]
            hold = -value(b, a + risk, 0) if risk else -np.inf
            q[a, b, risk] = np.dot([0.4, 0.1, 0.2, 0.3], faces), hold
    return q


def state_of(agent):
    return agent._snapshot() | {"history.steps_per_second": None}


def test_chance_moves_are_listed_drawn_and_played(pig):
    rolling = pig.play(pig.start, ROLL)[0]
    assert pig.chance([pig.start, rolling]).tolist() == [[0] * 4, [0.4, 0.1, 0.2, 0.3]]
    assert pig.mask([pig.start, rolling]).sum(1).tolist() == [1, 4]
    search = PUCT(pig, lambda x: (np.zeros((len(x), 4)), x[:, 0] * 0), games=4000, seed=0)
    search.reset(rolling)
    analysis = search.run(3)
    for shares in np.bincount(analysis.move) / 4000, analysis.policy.mean(0):
        np.testing.assert_allclose(shares, pig.params["die"], atol=0.025)
    search = UCT(pig, seed=0)
    search.run(100)
    np.testing.assert_equal(vars(copy.copy(search).run(100)), vars(search.run(100)))


@pytest.mark.parametrize("state", [(3, 2, 4), (2, 6, 2)])
def test_searches_find_the_expected_values(pig, state):
    def exact(observations):
        values = [max(solved_pig()[tuple(map(int, row))]) for row in observations]
        return np.zeros((len(values), 4)), values

    worth = solved_pig()[state]
    for search, count in (UCT(pig, seed=0), 200_000), (PUCT(pig, exact, leaves=8, seed=0), 5000):
        search.reset([*state, 0, 0])
        analysis = search.run(count)
        assert analysis.move == np.argmax(worth)
        assert analysis.value == pytest.approx(max(worth), abs=0.05)


@pytest.mark.parametrize("die", [[0.5, 0.4, 0, 0], [1.5, -0.5, 0, 0], [np.nan, 1, 0, 0]])
def test_false_probabilities_are_refused(pig, die):
    pig.params["die"] = np.array(die)
    for call in lambda: UCT(pig).run(9), lambda: AlphaZero(pig).learn(1):
        with pytest.raises(ValueError, match="chance: must return probabilities"):
            call()


@pytest.mark.slow
def test_without_a_player_function_chance_does_not_pass_the_turn():
    def play(state, move):  # The first player's move pays 1, and then a coin pays the second.
        state[0] += state[0] < 2
        return (1 if state[0] == 1 else 4 * move), state[0] == 2

    def chance(state):
        return np.array([0.25, 0.75]) * (state[0] % 2 == 1 or state[0] > 2)

    game = Game([0], play, lambda state: (True, False), moves=2, chance=chance)
    assert UCT(game, seed=0).run(20_000).value == pytest.approx(1 - 3, abs=0.05)


@pytest.mark.slow
def test_it_learns_a_game_of_chance(pig):
    agent = AlphaZero(pig, simulations=40, hidden=(32, 32), seed=0).learn(4000)
    likely = {s: q for s, q in solved_pig().items() if 1 not in s}  # No roll scores just 1.
    worth, (logits, _) = np.array([*likely.values()]), agent.network([*likely])
    logits[np.isinf(worth[:, HOLD]), HOLD] = -np.inf
    regrets = worth.max(1) - worth[np.arange(len(worth)), logits[:, :2].argmax(1)]
    assert regrets.mean() < 0.01
    met = agent._snapshot()["examples"][-2000:, :3].astype(int)
    exact = [max(solved_pig()[tuple(state)]) for state in met.tolist()]
    assert np.abs(agent.network(met)[1] - exact).mean() < 0.06


def test_units_of_rewards_and_observations_change_nothing(pig):
    def learned(prize, unit):
        pig.params |= {"prize": prize, "unit": unit}
        agent = AlphaZero(pig, **SMALL | {"convolutions": None}).learn(30)
        logits, value = agent.network(pig.observe([2, 3, 4, 0, 0]))
        return agent.steps, logits, value / prize, agent.search(seed=0).run(50).visits

    for other in learned(2.0**20, 2.0**-20), learned(2.0**-20, 2.0**20):
        np.testing.assert_equal(other, learned(1.0, 1.0))


def test_an_update_has_the_gradient_of_the_reference():
    game, policy = tic_tac_toe(), np.array([3, 1, 3, 1, -16, 1, 3, 1, 3]) / 16
    seen = game.observe(game.play(game.start, 4)[0]).ravel()  # Every symmetry leaves it as it is.
    agent = AlphaZero(game, **SMALL | {"convolutions": ()}).learn(12)
    state, player = agent._snapshot(), agent._kernel.player
    state["examples"][:], state["adam.mean"][:], state["counts"][-1] = [*seen, *policy, 0.5], 0, 1
    agent._restore(state)

    weights = np.split(np.float64(state["network"]), np.cumsum([16 * 18, 16, 10 * 16]))
    weights[0], weights[2] = weights[0].reshape(16, 18), weights[2].reshape(10, 16)
    values = layers.activations(weights, (seen[None] - player.inputs.centre) * player.inputs.scale)
    target = (0.5 - player.returns.mean) / agent._unit()
    *losses, slopes = reference.alpha_zero_loss(values[-1], policy[None], policy[None] >= 0, target)
    gradient = np.concatenate(layers.backpropagate(weights, values, slopes), axis=None)
    history = agent.learn(0).history
    np.testing.assert_allclose(10 * agent._snapshot()["adam.mean"], gradient, atol=1e-5)
    assert [history["policy_loss"][-1], history["value_loss"][-1]] == pytest.approx(losses, 1e-5)


def test_greedy_play_leaves_each_position_its_outcome():
    agent = AlphaZero(connect_four(), **SMALL | {"temperature": 0}).learn(1)
    examples = agent._snapshot()["examples"]
    planes, policies, returns = (
        examples[:, :84].reshape(-1, 2, 6, 7),
        *np.hsplit(examples[:, 84:], [7]),
    )
    assert planes.sum((1, 2, 3)).tolist() == list(range(agent.steps))
    assert returns[::-1, 0].tolist() == [(-1) ** back for back in range(agent.steps)]
    np.testing.assert_array_equal(policies < 0, planes[:, :, -1].any(1))
    np.testing.assert_allclose(policies.clip(0).sum(1), 1, 1e-6)


def test_channels_without_convolutions_are_refused():
    with pytest.raises(ValueError, match="channels: needs convolutions"):
        AlphaZero(connect_four(), convolutions=(), channels="last")


def test_a_game_is_stopped_at_its_time_limit():
    assert AlphaZero(connect_four(), **SMALL, time_limit=3).learn(7).steps == 21


def test_calls_threads_files_and_pickles_give_one_run(threads, tmp_path):
    game = connect_four()
    part = AlphaZero(game, **SMALL).learn(4).learn(5)
    part.save(tmp_path / "agent.npz")
    copies = part, AlphaZero.load(tmp_path / "agent.npz", game), pickle.loads(pickle.dumps(part))
    states = [state_of(agent.learn(11)) for agent in copies]
    fastrl.set_num_threads(1)
    whole = AlphaZero(game, **SMALL).learn(20)
    assert whole.steps > SMALL["capacity"]
    assert whole.history["games"].tolist() == [6, 12, 18]
    np.testing.assert_equal(states, [state_of(whole)] * 3)
    with pytest.raises(ValueError, match="is not for this game"):
        AlphaZero.load(tmp_path / "agent.npz", tic_tac_toe())


def test_ctrl_c_and_a_callback_leave_it_whole(interrupt):
    agent, seen = AlphaZero(connect_four(), **SMALL), []
    agent.learn(99, callback=lambda agent: seen.append(agent.games) or len(seen) == 2, every=4)
    assert seen == [4, 8]
    interrupt(lambda: agent.learn(10**9), after=0.05)
    whole = AlphaZero(connect_four(), **SMALL).learn(agent.learn(1).games)
    for name in "network", "examples", "counts", "random":
        np.testing.assert_array_equal(agent._snapshot()[name], whole._snapshot()[name])


def test_the_network_is_a_copy_that_pickles():
    game = tic_tac_toe()
    agent = AlphaZero(game, **SMALL).learn(6)
    network, seen = agent.network, game.observe(game.start)
    before = network(seen)
    assert agent.learn(6).network(seen)[1] != before[1]
    np.testing.assert_equal(pickle.loads(pickle.dumps(network))(seen), before)


def noughts_with(symmetries):
    functions = tic_tac_toe()._functions.given
    shapes = {"moves": 9, "observation_shape": (2, 3, 3)}
    return Game(np.zeros(9, int), **functions, **shapes, symmetries=symmetries)


@pytest.mark.slow
def test_symmetries_are_learned_from_one_side():
    game = tic_tac_toe()
    assert (len(game._forms), len(connect_four()._forms)) == (8, 2)
    agent = AlphaZero(game, **SMALL | {"convolutions": (), "batch_size": 64}, learning_rate=0.01)
    state = agent.learn(12)._snapshot()
    corner = game.observe(game.play(game.start, 0)[0]).ravel()
    state["examples"][:], state["counts"][-1] = [*corner, -1, *[0] * 7, 1, 0], 200
    agent._restore(state)
    corners = game.observe(game.play([game.start] * 4, [0, 2, 6, 8])[0])
    logits = np.where(corners.any(1).reshape(4, 9), -np.inf, agent.learn(0).network(corners)[0])
    assert logits.argmax(1).tolist() == [8, 6, 2, 0]


@pytest.mark.parametrize(
    ("symmetries", "message"),
    [
        (lambda planes, policy: (planes, policy), "a list of pairs"),
        (lambda planes, policy: [(planes[0], policy)], "a list of pairs"),
        (lambda planes, policy: [(-planes, policy)], "only rearrange"),
        (lambda planes, policy: [(planes[..., ::-1], policy[::-1])], "its image differ"),
    ],
)
def test_false_symmetries_are_refused(symmetries, message):
    with pytest.raises(ValueError, match=f"symmetries: .*{message}"):
        AlphaZero(noughts_with(symmetries))


@pytest.mark.slow
def test_a_symmetry_is_checked_after_a_deal_and_on_rewards():
    def play(
        cell, move, params
    ):  # Chance puts you beside the middle of five cells. Walk to an end.
        cell[0] = 1 + 2 * move if cell[0] < 0 else cell[0] + 2 * move - 1
        return (cell[0] == 0) * params + (cell[0] == 4), cell[0] % 4 == 0

    def walk(left_end, flip):
        return Game(
            [-1],
            play,
            lambda cell: (np.ones(4)[cell[0]] > 0, True),  # It fails at the right end.
            moves=2,
            player=lambda cell: 0,
            chance=lambda cell: np.full(2, 0.5 * (cell[0] < 0)),
            observe=lambda cell: np.arange(5) == cell[0],
            observation_shape=5,
            symmetries=lambda cells, policy: [(cells[::-1], policy[::flip])],
            params=left_end,
        )

    assert AlphaZero(walk(1.0, -1), simulations=4).learn(2).games == 2
    for game in walk(1.0, 1), walk(-1.0, -1):
        with pytest.raises(ValueError, match="symmetries: a position and its image differ"):
            AlphaZero(game)


@pytest.mark.slow
def test_costs_far_ahead_are_learned_from_few_games():
    def play(machine, replace):  # Its upkeep grows with its age, over 100 periods.
        cost = 4000.0 if replace else 100.0 * machine[0]
        machine[0], machine[1] = (machine[0] + 1) * (not replace), machine[1] + 1
        return -cost, machine[1] == 100

    best = np.zeros(101)  # By age, from the last period back.
    for _ in range(100):
        best[:-1] = np.maximum(best[1:] - 100 * np.arange(100), best[0] - 4000)
    game = Game([0, 0], play, lambda machine: (True, True), moves=2, player=lambda machine: 0)
    agent = AlphaZero(game, simulations=30, hidden=(32, 32), seed=0).learn(384)
    assert agent.search().run(30).value == pytest.approx(best[0], rel=0.25)
