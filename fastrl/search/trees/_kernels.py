"""The loops of tree search. They reach a game through one C function, so they compile only once.

All trees share an array of nodes, in which siblings are neighbours. A node keeps no state: each
simulation replays its moves from the root. A kernel returns FAILED if the game raised.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic

from fastrl._numba.cache import cached
from fastrl.envs._generator import generator_at

# What a game's function is asked to do, and the words of its frame. The first six are addresses.
PLAY, LIST_MOVES, OBSERVE, ROLL_OUT = range(4)
PARAMS, FAILURE, STATE, RANDOM, MOVES, OBSERVATION, COUNT, OVER, SIGN, REWARD = range(10)
FAILED = -1

NODE = np.dtype(
    [
        ("total", np.float64),  # Of the returns through it, to the player who moved into it.
        ("visits", np.int64),
        ("prior", np.float64),
        ("reward", np.float64),
        ("sign", np.int32),  # -1 if that move passed the turn.
        ("move", np.int32),
        ("parent", np.int32),
        ("first", np.int32),
        ("children", np.int32),
        ("pending", np.int32),  # Descents through it in the batch being gathered.
    ]
)
_FREE_ENDINGS = 32  # Descents per batch that may end the game, and so need no evaluation.

_kernel = functools.partial(cached, decorator=functools.partial(numba.njit, nogil=True))
# These allocate nothing, so they need not count references to their arrays.
_inline = numba.njit(
    forceinline=True,
    error_model="numpy",
    _nrt=False,
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
)


class Table(NamedTuple):
    """A game's function, its frame, and the arrays that the frame points to."""

    function: int
    frame: Any
    reward: Any  # The frame's word, as a float.
    state: Any  # As words, whatever its type.
    moves: Any
    observation: Any


class Leaves(NamedTuple):
    """The nodes that wait for a network, a row each."""

    node: Any
    game: Any
    mask: Any
    observation: Any


@intrinsic
def _call(typing: Any, function: Any, frame: Any, request: Any, argument: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(32), [ir.IntType(64)] * 3)
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), values[1:])

    return types.int32(types.int64, types.int64, types.int64, types.int64), generate


@_inline
def _ask(table: Table, request: int, argument: int) -> bool:
    return _call(table.function, table.frame.ctypes.data, request, argument) != 0


@_inline
def _copy(source: Any, target: Any) -> None:
    for i in range(len(target)):
        target[i] = source[i]


@_inline
def _write_mask(table: Table, mask: Any) -> None:
    for move in range(len(mask)):
        mask[move] = False
    for i in range(table.frame[COUNT]):
        mask[table.moves[i]] = True


@_kernel
def survey(table: Table, states: Any, masks: Any, observations: Any) -> int:
    """Fill as many rows of `masks` and of `observations` as each has."""
    for row in range(len(states)):
        _copy(states[row], table.state)
        if row < len(masks):
            if not _ask(table, LIST_MOVES, 0):
                return FAILED
            _write_mask(table, masks[row])
        if row < len(observations):
            if not _ask(table, OBSERVE, 0):
                return FAILED
            _copy(table.observation, observations[row])
    return 0


@_kernel
def advance(table: Table, states: Any, moves: Any, rewards: Any, over: Any) -> int:
    """Make a move in each of `states`."""
    for row in range(len(states)):
        _copy(states[row], table.state)
        if not _ask(table, PLAY, moves[row]):
            return FAILED
        _copy(table.state, states[row])
        rewards[row], over[row] = table.reward[0], table.frame[OVER]
    return 0


@_kernel
def compact(nodes: Any, roots: Any, kept: Any) -> int:
    """Copy the trees, breadth first, so that their roots come first. Returns the nodes copied."""
    for game in range(len(roots)):
        kept[game] = nodes[roots[game]]
    at, end = 0, len(roots)
    while at < end:
        first, kept[at].first = kept[at].first, end
        for child in range(first, first + kept[at].children):
            kept[end] = nodes[child]
            kept[end].parent = at
            end += 1
        at += 1
    return end


@_inline
def _add_child(nodes: Any, used: Any, parent: int, move: int, prior: float) -> None:
    child = nodes[used[0]]
    child.total = child.reward = 0.0
    child.visits = child.sign = child.first = child.children = child.pending = 0
    child.prior, child.move, child.parent = prior, move, parent
    nodes[parent].first = used[0] - nodes[parent].children
    nodes[parent].children += 1
    used[0] += 1


@_inline
def _enter(table: Table, node: Any) -> bool:
    played = _ask(table, PLAY, node.move)
    if played:
        node.reward, node.sign = table.reward[0], table.frame[SIGN]
    return played


@_inline
def _back_up(nodes: Any, at: int, root: int, value: float) -> None:
    """`value` is to the player about to move at the leaf."""
    while at != root:
        node = nodes[at]
        value = node.reward + node.sign * value
        node.total += value
        node.visits += 1
        at = node.parent
    nodes[root].visits += 1


@_inline
def _best_by_ucb(nodes: Any, parent: Any, exploration: float) -> int:
    if parent.visits <= parent.children:
        for at in range(parent.first, parent.first + parent.children):
            if nodes[at].visits == 0:
                return at
    reach = exploration * math.sqrt(math.log(parent.visits))
    best, best_score = parent.first, -math.inf
    for at in range(parent.first, parent.first + parent.children):
        share = 1 / nodes[at].visits
        score = nodes[at].total * share + reach * math.sqrt(share)
        best = at if score > best_score else best
        best_score = max(best_score, score)
    return best


@_kernel
def simulate(
    table: Table,
    nodes: Any,
    used: Any,
    root: int,
    state: Any,
    simulations: int,
    exploration: float,
    depth: int,
) -> int:
    """Run UCT until the nodes run out, at the most. Returns the simulations done."""
    rng, moves = generator_at(table.frame[RANDOM]), table.moves
    for done in range(simulations):
        if used[0] + len(moves) > len(nodes):
            return done
        _copy(state, table.state)
        at = root
        while True:
            if not nodes[at].children:
                if not _ask(table, LIST_MOVES, 1):
                    return FAILED
                for left in range(table.frame[COUNT], 0, -1):  # In random order, for fair ties.
                    drawn = int(rng.random() * left)
                    _add_child(nodes, used, at, moves[drawn], 0.0)
                    moves[drawn] = moves[left - 1]
            at = _best_by_ucb(nodes, nodes[at], exploration)
            if not _enter(table, nodes[at]):
                return FAILED
            if table.frame[OVER] or not nodes[at].visits:
                break
        over = table.frame[OVER]
        if not (over or _ask(table, ROLL_OUT, depth)):
            return FAILED
        _back_up(nodes, at, root, 0.0 if over else table.reward[0])
    return simulations


@_inline
def _best_by_prior(nodes: Any, parent: Any, exploration: float, noise: Any, share: float) -> int:
    reach = exploration * math.sqrt(parent.visits + parent.pending)
    best, best_score = parent.first, -math.inf
    for at in range(parent.first, parent.first + parent.children):
        node = nodes[at]
        prior = node.prior + share * (noise[node.move] - node.prior)
        score = node.total / max(node.visits, 1) + reach * prior / (1 + node.visits + node.pending)
        best = at if score > best_score else best
        best_score = max(best_score, score)
    return best


@_inline
def _mark(nodes: Any, at: int, root: int, change: int) -> None:
    while at != root:
        nodes[at].pending += change
        at = nodes[at].parent
    nodes[root].pending += change


@_kernel
def gather(
    table: Table,
    nodes: Any,
    roots: Any,
    states: Any,
    left: Any,
    exploration: float,
    noise: Any,
    noise_share: float,
    ends: Any,
    leaves: Leaves,
) -> int:
    """Descend each tree up to len(ends) times, and return the number of distinct leaves found.

    Earlier descents count as visits in the exploration term, which steers later ones elsewhere.
    """
    found = 0
    for game in range(len(roots)):
        root, marked, sound = roots[game], 0, True
        for _ in range(len(ends) + _FREE_ENDINGS):
            if not sound or marked >= min(len(ends), left[game]):
                break
            _copy(states[game], table.state)
            at, over = root, False
            while sound and not over and nodes[at].children:
                share = noise_share if at == root else 0.0
                at = _best_by_prior(nodes, nodes[at], exploration, noise[game], share)
                sound = _enter(table, nodes[at])
                over = table.frame[OVER] != 0
            if sound and over:
                _back_up(nodes, at, root, 0.0)
                left[game] -= 1
                continue
            if sound and not nodes[at].pending:
                sound = _ask(table, LIST_MOVES, 1) and _ask(table, OBSERVE, 0)
                _write_mask(table, leaves.mask[found])
                _copy(table.observation, leaves.observation[found])
                leaves.node[found], leaves.game[found] = at, game
                found += 1
            _mark(nodes, at, root, 1)
            ends[marked] = at
            marked += 1
        for i in range(marked):
            _mark(nodes, ends[i], root, -1)
        if not sound:
            return FAILED
    return found


@_kernel
def absorb(
    nodes: Any, used: Any, roots: Any, left: Any, leaves: Leaves, logits: Any, values: Any
) -> int:
    """Open the leaves and back up their values, until a row is not finite. Returns the count."""
    for row in range(len(values)):
        mask, largest, total = leaves.mask[row], -math.inf, 0.0
        for move in range(len(mask)):
            if mask[move]:
                largest = max(largest, logits[row, move])
        for move in range(len(mask)):
            if mask[move]:
                logits[row, move] = math.exp(logits[row, move] - largest)
                total += logits[row, move]
        if not (total >= 1 and math.isfinite(values[row])):
            return row
        at, game = leaves.node[row], leaves.game[row]
        for move in range(len(mask)):
            if mask[move]:
                _add_child(nodes, used, at, move, logits[row, move] / total)
        _back_up(nodes, at, roots[game], values[row])
        left[game] -= at != roots[game]  # Opening the root is no visit to a move.
    return len(values)
