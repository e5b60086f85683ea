"""A game's symmetries, as rearrangements of an observation's entries and of the moves."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from fastrl._base import checks
from fastrl._base.arrays import Indices

if TYPE_CHECKING:
    from fastrl.search.trees._game import Game

_TRIAL_GAMES, _TRIAL_MOVES = 3, 50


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


def require_true(game: "Game", form: Indices) -> None:
    """Play random games beside their images under `form`, and refuse it if the two part ways.

    That needs a start which is its own image, and goes only as far as the first chance move.
    """
    entries = math.prod(game.observation_shape)
    sources, move_sources = form[:entries], form[entries:] - entries
    rng, images = np.random.default_rng(0), move_sources.argsort()
    for _ in range(_TRIAL_GAMES):
        pair = np.array([game.start] * 2)
        for turn in range(_TRIAL_MOVES):
            seen, masks = game.observe(pair).reshape(2, -1), game.mask(pair)
            alike = np.allclose(seen[0, sources], seen[1], atol=0)
            if game.chance(pair).any() or not (alike or turn):
                return
            if not alike or (masks[0, move_sources] != masks[1]).any():
                raise ValueError(
                    "symmetries: a game and its image came to unlike positions, so one of them"
                    " does not rearrange the moves as it does the observation"
                )
            if not masks.any():
                return
            move = rng.choice(np.flatnonzero(masks[0]))
            pair, _, over = game.play(pair, [move, images[move]])
            if over.any():
                break
