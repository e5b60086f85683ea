import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fastrl.reference import search as reference
from fastrl.search import PUCT, REPS, UCT, Game, connect_four, tic_tac_toe


@pytest.fixture(scope="module")
def noughts():
    return tic_tac_toe()


@pytest.fixture(scope="module")
def four():
    return connect_four()


def take(pile, move, params):
    if pile[0] == params.trap:
        raise KeyError("fell into the trap")
    if move == params.stray:
        pile[move + 5] = 0
    pile[0] -= params.appetite * (move + 1)
    if move != params.again:
        pile[1] = params.players - 1 - pile[1]
    return params.pay[move] + (pile[0] == 0), pile[0] == 0


PILE = {"trap": -1, "stray": -1, "again": -1, "players": 2, "appetite": 1, "pay": np.zeros(3)}


@pytest.fixture(scope="module")
def compiled_nim():
    def mask(pile):
        return np.arange(3) < pile[0]

    return Game([10.0, 0], take, mask, moves=3, player=lambda pile: pile[1], params=PILE)


@pytest.fixture
def nim(compiled_nim):
    """Take one to three. The last stone pays 1."""
    compiled_nim.params = dict(PILE)
    return compiled_nim


def random_network(game):
    """Its sums are exact, so a position's answer does not depend on its batch."""
    size = np.prod(game.observation_shape)
    weights = np.random.default_rng(0).integers(-500, 500, (size, game.moves + 1)) / 2048

    def network(observations):
        outputs = observations.reshape(len(observations), -1) @ weights
        return outputs[:, 1:], outputs[:, 0] / (1 + abs(outputs[:, 0]))

    return network


def after(game, moves):
    state = game.start
    for move in moves:
        state, _, _ = game.play(state, move)
    return state


def test_tic_tac_toe_has_its_known_games(noughts):
    boards, wins, draws = noughts.start[None], [0, 0], 0
    for turn in range(9):
        rows, moves = np.nonzero(noughts.mask(boards))
        boards, rewards, over = noughts.play(boards[rows], moves)
        wins[turn % 2] += rewards.sum()
        draws += over.sum() - rewards.sum()
        assert not noughts.mask(boards[over]).any()
        boards = boards[~over]
    assert (*wins, draws) == (131_184, 77_904, 46_080)
    assert noughts.observe(after(noughts, [1, 8])).nonzero()[1].tolist() == [0, 2]


def test_connect_four_follows_its_rules_on_a_plain_board(four):
    rng, count = np.random.default_rng(0), 2000
    states, planes, draws = np.tile(four.start, (count, 1)), np.zeros((count, 2, 6, 7), bool), 0
    while len(states):
        np.testing.assert_array_equal(four.observe(states), planes)
        heights, games = planes.sum(axis=(1, 2)), np.arange(len(states))
        np.testing.assert_array_equal(four.mask(states), heights < 6)
        moves = (rng.random(heights.shape) * (heights < 6)).argmax(axis=1)
        planes[games, 0, heights[games, moves], moves] = True
        padded, won = np.pad(planes[:, 0], [(0, 0), (0, 3), (0, 3)]), False
        for step in (0, 1), (1, 0), (1, 1), (1, -1):
            line = [np.roll(padded, k * np.array(step), (1, 2)) for k in range(4)]
            won |= np.all(line, axis=0).any(axis=(1, 2))
        states, rewards, over = four.play(states, moves)
        np.testing.assert_array_equal([rewards, over], [won, won | planes.any(1).all((1, 2))])
        draws += (over & ~won).sum()
        states, planes = states[~over], planes[~over, ::-1]
    assert draws


def test_puct_matches_the_reference_in_every_game_of_a_batch(noughts):
    network = random_network(noughts)

    def evaluate(board):
        logits, values = network(noughts.observe(board[None]))
        priors = np.exp(logits[0]) * (board == 0)
        return {move: priors[move] / priors.sum() for move in np.flatnonzero(priors)}, values[0]

    boards = [after(noughts, moves) for moves in ([], [4, 0, 2], [0, 1, 2, 4, 3, 5])]
    search = PUCT(noughts, network, games=3, exploration=2)
    search.reset(boards)
    search.run(50)
    for board, visits in zip(boards, search.run(70).visits, strict=True):
        expected = reference.puct_visits(
            board, noughts.play, evaluate, simulations=120, exploration=2
        )
        assert visits.tolist() == [expected.get(move, 0) for move in range(9)]


def test_uct_matches_the_reference(nim):
    def play(pile, move):
        return pile - move - 1, nim.params["pay"][move] + (pile == move + 1), pile == move + 1

    def expected(pile, seed):
        options = {"simulations": 150, "exploration": 1.3, "seed": seed}
        visits = reference.uct_visits(pile, play, lambda pile: range(min(pile, 3)), **options)
        return [visits.get(move, 0) for move in range(3)]

    def ours(pile, seed):
        search = UCT(nim, exploration=1.3, seed=seed)
        search.reset([pile, 0])
        return search.run(150).visits

    nim.params["pay"] = np.array([1.6, 0.3, 0])
    assert ours(2, 0).tolist() == expected(2, 0)  # Nothing is left to chance.
    a, b = (np.array([side(7, seed) for seed in range(60)]) for side in (ours, expected))
    assert (abs(a.mean(0) - b.mean(0)) < 4 * np.sqrt((a.var(0) + b.var(0)) / 60)).all()


def test_uct_wins_blocks_and_signs_its_values(four):
    search = UCT(four, seed=0)
    for move in 0, 6, 0, 6, 0:
        assert search.play(move) == (0, False)
    assert search.run(2000).move == 0
    search.play(5)
    analysis = search.run(500)
    assert (analysis.move, analysis.values[0]) == (0, 1)
    assert analysis.value > 0.8
    assert search.play(0) == (1, True)
    for call in lambda: search.run(1), lambda: search.play(1):
        with pytest.raises(ValueError, match="game: is over"):
            call()


@pytest.mark.parametrize(
    ("change", "pile", "move", "value"),
    [
        ({}, 10, 1, 1),  # Leave a multiple of four.
        ({"again": 0}, 4, 0, 1),  # Taking one keeps the turn, so four is no longer lost.
        ({"players": 1, "pay": np.array([0, 0.5, 0])}, 6, 1, 2.5),
    ],
)
def test_values_follow_whose_turn_it_is(nim, change, pile, move, value):
    nim.params |= change
    for search in (
        UCT(nim, seed=0),
        PUCT(nim, lambda x: (np.zeros((len(x), 3)), 0 * x[:, :1]), leaves=8),
    ):
        search.reset([pile, 0])
        analysis = search.run(3000)
        assert analysis.move == move
        assert analysis.value == pytest.approx(value, abs=0.15)


@pytest.mark.parametrize("kind", [UCT, PUCT])
def test_the_subtree_is_kept(four, kind):
    def new():
        return UCT(four, seed=0) if kind is UCT else PUCT(four, random_network(four))

    search = new()
    while not search.terminated:
        before = search.run(300)
        assert not before.visits[~four.mask(search.state)].any()
        if not search.play(before.move)[1]:
            assert search.run(1).visits.sum() == before.visits[before.move]
    search.reset()
    assert search.run(5).visits.sum() == 5

    if kind is PUCT:  # The subtree is just what a search from there would have built.
        search.play(search.run(1500).move)
        kept, fresh = search.run(500), new()
        fresh.reset(search.state)
        np.testing.assert_array_equal(fresh.run(kept.visits.sum()).visits, kept.visits)


def test_one_tree_fills_a_batch_with_distinct_leaves(four):
    network, batches = random_network(four), []
    search = PUCT(four, lambda x: batches.append(x) or network(x), leaves=16)
    assert search.run(1000).visits.sum() == 1000
    assert max(map(len, batches)) == 16
    assert len(batches) < 100
    assert len(np.unique(batches[1], axis=0)) == len(batches[1]) > 3


def test_games_of_a_batch_end_and_restart_apart(noughts):
    search = PUCT(noughts, random_network(noughts), games=2)
    search.reset(after(noughts, [0, 3, 1, 4]), where=[True, False])
    np.testing.assert_array_equal(search.play([2, 4]), [[1, 0], [True, False]])
    analysis = search.run(20)
    assert (analysis.move[0], analysis.policy.sum(1).round(9).tolist()) == (-1, [0, 1])
    with pytest.raises(ValueError, match="move: 4 is not legal in game 1"):
        search.play([0, 4])
    search.reset(where=search.terminated)
    assert search.run(20).visits.sum(1).tolist() == [20, 40]


@pytest.mark.parametrize("concentration", [1e-4, 1.0])
def test_root_noise_is_dirichlet_over_the_legal_moves(noughts, concentration):
    options = {"noise": 1, "concentration": concentration, "exploration": 1e6, "seed": 0}
    search = PUCT(noughts, random_network(noughts), games=300, **options)
    search.reset(after(noughts, [0, 1, 2, 4, 3, 5]))
    shares = search.run(100).policy[:, 6:]
    np.testing.assert_allclose(shares.mean(0), 1 / 3, atol=0.1)
    assert shares.var() == pytest.approx(2 / 9 / (3 * concentration + 1), rel=0.2)


def test_pieces_copies_threads_and_forks_give_one_search(four, in_fork):
    whole = UCT(four, seed=1).run(20_000)
    half = UCT(four, seed=1)
    half.run(7_000)
    copy = pickle.loads(pickle.dumps(half))
    np.testing.assert_equal(vars(in_fork(lambda: half.run(13_000))), vars(whole))
    np.testing.assert_equal(vars(copy.run(13_000)), vars(whole))
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(half.run, [1000] * 12))
        others = list(threads.map(lambda seed: UCT(four, seed=seed).run(20_000).value, [1, 2]))
    np.testing.assert_equal(vars(half.run(1000)), vars(whole))
    assert others[0] == whole.value != others[1]


def test_a_child_forked_in_the_middle_of_a_search_is_told_so(four, in_fork):
    network, inside, forked = random_network(four), threading.Event(), threading.Event()
    search = PUCT(four, lambda x: inside.set() or (forked.wait(60) and network(x)))

    def reset():
        with pytest.raises(RuntimeError) as caught:
            search.reset()
        return str(caught.value)

    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(search.run, 1)
        inside.wait()
        message = in_fork(reset)
        forked.set()
    assert "when the process forked" in message
    assert running.result().visits.sum() == 1


def test_ctrl_c_leaves_a_sound_tree(four, interrupt):
    for new in lambda: UCT(four, seed=0), lambda: PUCT(four, random_network(four)):
        search = new()
        search.run(1)
        interrupt(lambda search=search: search.run(10**7), after=0.03)
        visits = search.run(1).visits
        np.testing.assert_array_equal(visits, new().run(visits.sum()).visits)


def test_new_params_take_effect_and_drop_the_tree(nim):
    search = UCT(nim, seed=0)
    search.run(100)
    nim.params["pay"] = np.array([0, 0, 50.0])
    analysis = search.run(30)
    assert analysis.visits.sum() == 30
    assert abs(analysis.value) > 5


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"trap": 5}, KeyError, "fell into the trap"),
        ({"stray": 1}, IndexError, "out of bounds"),
        ({"pay": np.array([0, np.nan, 0])}, ValueError, "play: must return a finite reward"),
        ({"players": 3}, ValueError, "player: must return 0 or 1"),
        ({"appetite": 7}, ValueError, "mask: allows no move"),
    ],
)
def test_a_faulty_game_is_reported(nim, change, error, message):
    nim.params |= change
    for search in UCT(nim, seed=0), PUCT(nim, random_network(nim), leaves=4):
        with pytest.raises(error, match=message):
            search.run(500)


def take_from_a_copy(state, move):
    state = state - move
    return 1.0, state[0] <= 0


def test_a_game_without_end_needs_a_rollout_depth(nim):
    nim.params |= {"appetite": 0, "players": 1, "pay": np.ones(3)}
    with pytest.raises(ValueError, match="give a rollout_depth"):
        UCT(nim).run(1)
    assert UCT(nim, rollout_depth=5).run(3).values.tolist() == [6, 6, 6]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda logits, values: logits, r"must return \(logits, values\)"),
        (lambda logits, values: (logits[:, 1:], values), "logits of shape"),
        (lambda logits, values: (logits, values * np.nan), "not the value nan"),
        (lambda logits, values: (logits * [1, np.nan, *[1] * 5], values), "must return finite"),
        (lambda logits, values: (logits - np.inf, values), "must return finite"),
        (lambda logits, values: (logits + np.inf, values), "must return finite"),
    ],
)
def test_a_faulty_network_is_reported_and_spoils_nothing(four, spoil, message):
    network = random_network(four)
    search = PUCT(four, network)
    search.run(30)
    search.network = lambda x: spoil(*network(x))
    with pytest.raises((ValueError, TypeError), match=f"network: .*{message}"):
        search.run(30)
    search.network = lambda x: search.reset()
    with pytest.raises(RuntimeError, match="must not use the search"):
        search.run(30)
    search.network = network
    np.testing.assert_equal(vars(search.run(30)), vars(PUCT(four, network).run(60)))


def test_a_torch_network_serves_and_may_mask_its_logits(noughts):
    torch = pytest.importorskip("torch")
    layer = torch.nn.Linear(18, 10)

    def network(planes):
        planes = torch.from_numpy(planes)
        outputs = layer(planes.flatten(1))
        return outputs[:, :9].masked_fill(planes.any(1).flatten(1), -torch.inf), outputs[
            :, 9:
        ].tanh()

    search = PUCT(noughts, network, leaves=4)
    search.reset(torch.tensor([1.0, 1, 0, -1, -1, 0, 0, 0, 0]))
    assert search.run(200).move == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda game: UCT("chess"), "game: must be"),
        (lambda game: UCT(game, exploration=-1), "exploration: "),
        (lambda game: UCT(game).run(0), "simulations: "),
        (lambda game: UCT(game).run(10**15), "simulations: "),
        (lambda game: UCT(game).play(9), "move: 9 is not legal"),
        (lambda game: UCT(game).play(-1), "move: -1 is not legal"),
        (lambda game: UCT(game).play([1, 2]), "move: must have shape"),
        (lambda game: UCT(game).reset([0] * 8), "state: must end in"),
        (lambda game: UCT(game).reset([[0] * 9] * 2), "state: must have the leading"),
        (lambda game: UCT(game).reset([1, 1, 1, -1, -1, 0, 0, 0, 0]), "state: has no legal move"),
        (lambda game: UCT(game).reset([1, 2, 0] * 3), "state: a cell must be"),
        (lambda game: PUCT(game, None), "network: "),
        (lambda game: PUCT(game, len, games=2 * 10**9), "games: "),
        (lambda game: PUCT(game, len, leaves=2 * 10**9), "leaves: "),
        (lambda game: PUCT(game, len, noise=2), "noise: "),
        (lambda game: Game([], take, take, moves=3), "start: "),
        (lambda game: Game([1], take, take, moves=3, observe=take), "observation_shape: "),
        (lambda game: Game([1], lambda s, m: 1.0, take, moves=3), r"play: must return \(reward"),
        (lambda game: Game([1], take_from_a_copy, take, moves=3), "play: .*state"),
    ],
)
def test_bad_input_is_named(noughts, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(noughts)


@pytest.mark.slow
def test_a_user_s_game_pickles_and_may_not_draw_random_numbers(nim):
    copy = pickle.loads(pickle.dumps(nim))
    assert UCT(copy, seed=0).run(99).value == UCT(nim, seed=0).run(99).value
    with pytest.raises(TypeError, match="draws random numbers"):
        Game([0], lambda state, move: (np.random.random(), True), lambda state: True, moves=1)  # noqa: NPY002


@pytest.mark.slow
def test_a_second_process_compiles_nothing_for_a_built_in_game():
    script = """
from numba.core import event
from fastrl import search
with event.install_recorder("numba:run_pass") as passes:
    for game in search.connect_four(), search.tic_tac_toe():
        search.UCT(game).run(9)
        puct = search.PUCT(game, lambda x: ([[0] * game.moves], [0]), noise=0.1)
        puct.play(puct.run(9).move)
print(len(passes.buffer))
"""
    counts = [subprocess.check_output([sys.executable, "-c", script]) for _ in range(2)]
    assert int(counts[1]) == 0


def test_an_edit_to_a_copy_of_the_state_raises():
    search, reps = PUCT(tic_tac_toe(), print, games=2), REPS([0, 0])
    for copy in search.state, search.terminated, search.game.start, reps.mean, reps.covariance:
        with pytest.raises(ValueError, match="read-only"):
            copy[...] = 1
