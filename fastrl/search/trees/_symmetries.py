"""A game's symmetries, as rearrangements of an observation's entries and of the moves."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from fastrl._base import checks
from fastrl._base.arrays import Indices

if TYPE_CHECKING:
    from fastrl.search.trees._game import Game

_TRIAL_GAMES, _TRIAL_MOVES = 128, 16


def rearrangements(symmetries: Callable[..., Any] | None, shape: Any, moves: int) -> Indices:
    """A row for each form, which has the source of each entry and then that of each move.

    They are what `symmetries` makes of arrays that hold their own indices. The first is no change.
    """
    if not (symmetries is None or callable(symmetries)):
        raise TypeError(f"symmetries: must be a function, not {type(symmetries).__name__}")
    entries = math.prod(shape)
    forms = [(np.arange(entries).reshape(shape), np.arange(moves))]
    forms += symmetries(*map(np.copy, forms[0])) if symmetries else []
    rows = []
    for form in forms:
        paired = isinstance(form, tuple | list) and len(form) == 2
        parts = [checks.array("symmetries", part) for part in form] if paired else []
        if not parts or parts[0].shape != shape or parts[1].size != moves:
            raise ValueError(
                f"symmetries: must return a list of pairs, each an observation of shape {shape} and"
                f" a policy of {moves} moves"
            )
        if any((np.sort(part, None) != np.arange(part.size)).any() for part in parts):
            raise ValueError("symmetries: must only rearrange the entries of each array")
        rows.append(np.r_[parts[0].ravel(), entries + parts[1].ravel()].astype(np.int64))
    return np.unique(rows, axis=0)


def require_true(game: "Game") -> None:
    """Play the starts of random games, and refuse a form under which two positions differ."""
    rng, states = np.random.default_rng(0), np.array([game.start] * _TRIAL_GAMES)
    for _ in range(_TRIAL_MOVES * (len(game._forms) > 1)):
        chances = game.chance(states)
        turns = np.unique(states[~chances.any(1)], axis=0)
        seen = _rows_seen(game, turns)
        found = {row.tobytes(): i for i, row in enumerate(seen)}
        if len(found) < len(turns):
            return  # Observations leave out part of the state, so they cannot pair positions.
        for form in game._forms[1:]:
            images = np.array(
                [found.get(row.tobytes(), -1) for row in seen[:, form[: seen.shape[1]]]]
            )
            if (images >= 0).any():
                _require_alike(game, form, turns[images >= 0], turns[images[images >= 0]], rng)
        masks = game.mask(states)
        states, _, over = game.play(states[masks.any(1)], _random_moves(masks[masks.any(1)], rng))
        states = states[~over]


def _require_alike(game: "Game", form: Indices, states: Any, images: Any, rng: Any) -> None:
    """Their moves must match, and so must all that follows from one of them."""
    entries = math.prod(game.observation_shape)
    sources, move_sources = form[:entries], form[entries:] - entries
    masks = game.mask(images)
    if alike := np.array_equal(game.mask(states)[:, move_sources], masks):
        moves = _random_moves(masks, rng)
        after, rewards, over = game.play(states, move_sources[moves])
        image_after, image_rewards, image_over = game.play(images, moves)
        known = ~(over | image_over)  # A game's functions need not work once it has ended.
        known[known] = ~game.chance(after[known]).any(1)
        seen, image_seen = (_rows_seen(game, x[known]) for x in (after, image_after))
        pairs = (seen[:, sources], image_seen), (rewards, image_rewards), (over, image_over)
        alike = all(np.allclose(ours, theirs, atol=0) for ours, theirs in pairs)
    if not alike:
        raise ValueError(
            "symmetries: a position and its image differ in their legal moves or in what one leads"
            " to, so the game lacks that symmetry, or its policy is not rearranged to match"
        )


def _rows_seen(game: "Game", states: Any) -> Any:
    rows = game.observe(states).reshape(len(states), math.prod(game.observation_shape))
    return rows + 0  # Or -0.0 would have other bytes than 0.0.


def _random_moves(masks: Any, rng: Any) -> Any:
    return (masks * (1 + rng.random(masks.shape))).argmax(1)
