"""The loops of tree search. They reach a game through one callback, so they compile only once.

All trees share an array of nodes, in which a node's children are adjacent. A node keeps no
state: each simulation replays its moves from the root. What the game raises passes through.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from fastrl._numba import cached, generator_on, inlined, uncounted
from fastrl._numba.callbacks import invoke

# The requests that a game's callback serves, on the state in its buffers, and their arguments.
PLAY = 0  # The move.
LIST_MOVES = 1  # The fewest legal moves that are not an error.
OBSERVE = 2  # Nothing.
ROLL_OUT = 3  # The most moves to play, negated if the game must end within them.

ANSWER = np.dtype(
    [
        ("reward", np.float64),  # Of the move or the roll-out, to the player who was to move.
        ("over", np.int64),
        ("sign", np.int64),  # -1 if the move passed the turn, and else 1.
        ("moves", np.int64),  # How many are legal.
    ]
)

NODE = np.dtype(
    [
        ("total", np.float64),  # Of the returns through it, to the player who moved into it.
        ("visits", np.int64),
        ("prior", np.float64),
        ("reward", np.float64),
        ("sign", np.int32),  # -1 if that move passed the turn.
        ("move", np.int32),
        ("parent", np.int32),
        ("first", np.int32),  # Its first child.
        ("children", np.int32),
        ("pending", np.int32),  # Descents through it in the batch being gathered.
    ]
)
_FREE_ENDINGS = 32  # Descents per batch that may end the game, and so need no evaluation.

_kernel = functools.partial(cached, decorator=functools.partial(uncounted, nogil=True))
_inline = inlined(error_model="numpy")


class Buffers(NamedTuple):
    """A game's callback, its frame, and the arrays that the frame points to."""

    callback: int
    frame: Any
    state: Any  # As int64 words, whatever its type.
    moves: Any  # The legal ones come first.
    observation: Any
    random: Any
    answer: Any  # One ANSWER.


class Leaves(NamedTuple):
    """The nodes that wait for a network, a row each."""

    node: Any
    tree: Any
    mask: Any
    observation: Any


@_inline
def _ask(game: Buffers, request: int, argument: int) -> Any:
    invoke(game.callback, game.frame, request, argument)
    return game.answer[0]


@_inline
def _copy(source: Any, target: Any) -> None:
    for i in range(len(target)):
        target[i] = source[i]


@_inline
def _write_mask(game: Buffers, least: int, mask: Any) -> None:
    for move in range(len(mask)):
        mask[move] = False
    for i in range(_ask(game, LIST_MOVES, least).moves):
        mask[game.moves[i]] = True


@_inline
def _write_observation(game: Buffers, observation: Any) -> None:
    _ask(game, OBSERVE, 0)
    _copy(game.observation, observation)


@_kernel
def describe(game: Buffers, states: Any, masks: Any, observations: Any) -> None:
    """Fill as many rows of `masks` and of `observations` as each has."""
    for row in range(len(states)):
        _copy(states[row], game.state)
        if row < len(masks):
            _write_mask(game, 0, masks[row])
        if row < len(observations):
            _write_observation(game, observations[row])


@_kernel
def advance(game: Buffers, states: Any, moves: Any, rewards: Any, over: Any) -> None:
    """Make a move in each of `states`."""
    for row in range(len(states)):
        _copy(states[row], game.state)
        answer = _ask(game, PLAY, moves[row])
        _copy(game.state, states[row])
        rewards[row], over[row] = answer.reward, answer.over


@_kernel
def compact(nodes: Any, roots: Any, kept: Any) -> int:
    """Copy the trees, breadth first, so that their roots come first. Returns the nodes copied."""
    for tree in range(len(roots)):
        kept[tree] = nodes[roots[tree]]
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
def _enter(game: Buffers, node: Any) -> bool:
    """Play the move that leads to `node`, and return whether it ends the game."""
    answer = _ask(game, PLAY, node.move)
    node.reward, node.sign = answer.reward, answer.sign
    return answer.over != 0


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
def simulate(game: Buffers, tree: Any, simulations: int, exploration: float, depth: int) -> int:
    """Run UCT, and return the simulations done, which are fewer if the nodes run out."""
    nodes, used, root, state = tree
    rng, moves = generator_on(game.random), game.moves
    for done in range(simulations):
        if used[0] + len(moves) > len(nodes):
            return done
        _copy(state, game.state)
        at = root
        while True:
            if not nodes[at].children:  # Add them in random order, so that ties are fair.
                for left in range(_ask(game, LIST_MOVES, 1).moves, 0, -1):
                    drawn = int(rng.random() * left)
                    _add_child(nodes, used, at, moves[drawn], 0.0)
                    moves[drawn] = moves[left - 1]
            at = _best_by_ucb(nodes, nodes[at], exploration)
            over = _enter(game, nodes[at])
            if over or not nodes[at].visits:
                break
        _back_up(nodes, at, root, 0.0 if over else _ask(game, ROLL_OUT, depth).reward)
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
def _add_pending(nodes: Any, at: int, root: int, change: int) -> None:
    while at != root:
        nodes[at].pending += change
        at = nodes[at].parent
    nodes[root].pending += change


@_kernel
def gather(game: Buffers, trees: Any, left: Any, rule: Any, ends: Any, leaves: Leaves) -> int:
    """Descend each tree up to len(ends) times, and return the number of distinct leaves found.

    Earlier descents count as visits in the exploration term, which steers later ones elsewhere.
    If the game raises, the caller must clear those counts from the nodes' `pending`.
    """
    nodes, roots, states = trees
    exploration, noise, noise_share = rule
    found = 0
    for tree in range(len(roots)):
        root, descents = roots[tree], 0
        for _ in range(len(ends) + _FREE_ENDINGS):
            if descents >= min(len(ends), left[tree]):
                break
            _copy(states[tree], game.state)
            at, over = root, False
            while not over and nodes[at].children:
                share = noise_share if at == root else 0.0
                at = _best_by_prior(nodes, nodes[at], exploration, noise[tree], share)
                over = _enter(game, nodes[at])
            if over:
                _back_up(nodes, at, root, 0.0)
                left[tree] -= 1
                continue
            if not nodes[at].pending:
                _write_mask(game, 1, leaves.mask[found])
                _write_observation(game, leaves.observation[found])
                leaves.node[found], leaves.tree[found] = at, tree
                found += 1
            _add_pending(nodes, at, root, 1)
            ends[descents] = at
            descents += 1
        for i in range(descents):
            _add_pending(nodes, ends[i], root, -1)
    return found


@_kernel
def expand(
    nodes: Any, used: Any, roots: Any, left: Any, leaves: Leaves, logits: Any, values: Any
) -> int:
    """Give the leaves children and back up their values. Returns the rows before one not finite."""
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
        at, tree = leaves.node[row], leaves.tree[row]
        for move in range(len(mask)):
            if mask[move]:
                _add_child(nodes, used, at, move, logits[row, move] / total)
        _back_up(nodes, at, roots[tree], values[row])
        left[tree] -= at != roots[tree]  # Expanding the root is no visit to a move.
    return len(values)
