"""States and actions that have names."""

import io

import numpy as np
import pandas as pd
import pytest

import fastrl
from fastrl import MDP, planning

COLUMNS = ["state", "action", "next_state", "probability", "reward", "terminated"]
LINES = [
    ("trial", "email", "paid", 0.3, -1, False),
    ("trial", "email", "gone", 0.7, -1, True),
    ("trial", "wait", "gone", 1.0, 0, True),
    ("paid", "wait", "paid", 0.9, 10, False),
    ("paid", "wait", "gone", 0.1, 0, True),
]
VALUES = [-1 + 0.3 * 90, 90, 0]


def table(lines, **options):
    return MDP.from_transitions(*zip(*lines, strict=True), **options)


def renamed(names):
    return [(names[s], a, names[t], *rest) for s, a, t, *rest in LINES]


@pytest.mark.parametrize(
    "names",
    [
        ("trial", "paid", "gone"),
        ((0, 1), (1, 0), (2, 2)),
        (("a",), ("a", "b"), ()),
        (1, 2, "gone"),
        ("2", "0", "1"),
        ("0", "00", "000"),
        (((0, 1), 2), ((0, 2), 2), ((), 0)),
        (frozenset("a"), frozenset("ab"), frozenset()),
    ],
    ids=str,
)
@pytest.mark.parametrize("as_frame", [False, True])
def test_names_come_back_and_can_be_passed_on(names, as_frame):
    lines = renamed(dict(zip(["trial", "paid", "gone"], names, strict=True)))
    if as_frame:
        mdp = MDP.from_transitions(pd.DataFrame(lines, columns=COLUMNS), start=names[0])
    else:
        mdp = table(lines, start={names[0]: 1})
    assert (mdp.states, mdp.actions, mdp.start.tolist()) == (names, ("email", "wait"), [1, 0, 0])
    frame = fastrl.solve(mdp, discount=1).to_frame()
    assert frame.index.tolist() == list(names)
    assert frame.action.fillna("").tolist() == ["email", "wait", ""]
    for policy in frame.action[::-1], frame.action.dropna().to_dict(), ["email", "wait", None]:
        np.testing.assert_allclose(fastrl.evaluate_policy(mdp, policy, discount=1).values, VALUES)
    np.testing.assert_allclose(fastrl.bellman(mdp, frame.value[::-1], discount=1), VALUES)


def test_a_file_with_numbers_and_one_word_in_a_column():
    text = "state,action,next_state,probability,reward\n2,go,-1,1,5\n-1,go,end,1,3"
    mdp = MDP.from_transitions(pd.read_csv(io.StringIO(text)), terminal="end", start=-1)
    assert (mdp.states, mdp.start.tolist()) == ((-1, 2, "end"), [1, 0, 0])
    assert fastrl.solve(mdp, discount=1).values.tolist() == [3, 8, 0]


def test_a_column_beside_a_frame_replaces_its_own():
    frame = pd.DataFrame(
        [(0.5, ((0, 1), 2), "1.5", 1, 4), (1.5, (), "end", 1, 3)], columns=COLUMNS[:5]
    )
    mdp = MDP.from_transitions(frame, reward=-frame.reward, terminal="end")
    actions = fastrl.solve(mdp, discount=1).to_frame().action
    assert fastrl.evaluate_policy(mdp, actions, discount=1).values.tolist() == [-7, -3, 0]


def test_numbers_are_names_if_they_are_listed():
    lines = [(-5, 1, 10, 1, 1), (-5, 2, -5, 1, 0), (10, 1, 10, 1, 0), (10, 2, -5, 1, 0)]
    with pytest.raises(IndexError, match="unless states= lists them"):
        table(lines)
    mdp = table(lines, states=[10, -5], actions=[1, 2], start=10)
    actions = fastrl.solve(mdp, discount=0.5).to_frame().action
    assert actions.to_dict() == {10: 2, -5: 1}
    assert planning.simulate(mdp, actions, 3).action.tolist() == [1, 0, 1]
    with pytest.raises(ValueError, match="names or the positions"):
        planning.simulate(mdp, [1, 1], 3)


def test_names_are_saved(tmp_path):
    table(LINES).save(tmp_path / "named.npz")
    assert MDP.load(tmp_path / "named.npz").states == ("trial", "paid", "gone")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: table(LINES[:-1]), "state 'paid', action 'wait' sums to 0.9"),
        (lambda: table([line[:5] for line in LINES]), "state 'gone' has no allowed action"),
        (lambda: table(LINES, start="tiral"), "'tiral' is not one of the states"),
        (lambda: table(LINES, terminal=["gone", "x"]), "'x' is not one of the states"),
        (lambda: table(LINES, states=["trial", "paid"]), "next_state: 'gone' is not one"),
        (lambda: table(renamed({"trial": "a", "paid": "b", "gone": None})), "missing at index 1"),
        (lambda: MDP.from_transitions(pd.DataFrame(LINES)), "no column 'state'"),
        (
            lambda: MDP.from_transitions(pd.DataFrame(LINES, columns=[*COLUMNS[:5], "done"])),
            "rename the column 'done'",
        ),
        (lambda: planning.average_reward(table(LINES)), "state 'trial', action 'email' may term"),
        (lambda: planning.markov_chain(table(LINES), [0, 0, 0]), "'paid', action 'email' is forb"),
        (
            lambda: planning.markov_chain(table(LINES), {"trial": "wait"}),
            "no action for state 'paid'",
        ),
        (lambda: table(LINES).with_rewards(np.ones((3, 2))), "'paid', action 'email' is forbidden"),
        (lambda: fastrl.solve(table([("a", "b", "a", 1, 1)]), discount=1), "state 'a' is infinite"),
    ],
)
def test_errors_use_the_names(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_grid_goes_by_its_places():
    world = fastrl.envs.four_by_three()
    solution = fastrl.solve(world, discount=1)
    frame = solution.to_frame()
    assert frame.index.tolist() == list(world.states)
    assert frame.value[2, 0] == pytest.approx(0.705, abs=1e-3)
    again = fastrl.evaluate_policy(world, frame.action[::-1], discount=1)
    np.testing.assert_allclose(again.values, solution.values)


def collect(owned, action, params):
    """Buy packs for a random sticker, or the missing one outright."""
    missing = sorted(set(params["album"]) - owned)
    for sticker in params.album if action == "pack" else missing[:1]:
        after, price = owned | {sticker}, 1 if action == "pack" else params.price
        yield 1 / len(params.album) if action == "pack" else 1, after, -price, len(after) == 4


def test_the_reachable_states_of_a_collector():
    params = {"album": "abcd", "price": 3}
    mdp = MDP.from_function(collect, start=frozenset(), actions=["pack", "buy"], params=params)
    frame = fastrl.solve(mdp, discount=1).to_frame()
    assert mdp.num_states == 16
    assert mdp.start @ frame.value == pytest.approx(-(1 + 4 / 3 + 2 + 3))
    assert frame.action[frozenset("abc")] == "buy"


def test_reachable_states_agree_with_the_compiled_form():
    def walk(state, action):
        x, y = state
        return (0.5, (max(x - 2, 0), y), -x), (0.5, (x, max(y - action, 0)), -y), (0.0, (9, 9), 0)

    whole = fastrl.solve(MDP.from_function(walk, shape=(5, 4), num_actions=2), discount=0.9)
    reached = MDP.from_function(walk, start=(4, 3), num_actions=2)
    values = fastrl.solve(reached, discount=0.9).to_frame().value
    assert len(values) == 12
    np.testing.assert_allclose(values, whole.to_frame().value[values.index], 1e-8)


def test_a_search_that_cannot_end_or_go_on():
    with pytest.raises(ValueError, match=r"over 100 states .* such as 100"):
        MDP.from_function(lambda s, a: (1, s + 1, 0), start=0, num_actions=1, max_states=100)
    with pytest.raises(ValueError, match="state 0 has no allowed action"):
        MDP.from_function(lambda s, a: (1, s - a, 0), start=3, actions=lambda s: range(1, s + 1))
    with pytest.raises(ZeroDivisionError, match="state 0, action 'go'"):
        MDP.from_function(lambda s, a: (1, s - 1, 1 / s), start=3, actions=["go"])
