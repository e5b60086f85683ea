"""The loops over copies that csrc/envs/environment.h asks for, around a user's functions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastrl._numba import GENERATOR, Compiler, Loop, Pointer, generator_on, inlined, results
from fastrl._numba.callbacks import keep_scalar
from fastrl._numba.vectors import as_tuple
from fastrl.envs._environment import Environment
from fastrl.envs._spaces import Discrete


class Decoding(NamedTuple):
    """How a kernel's vector holds an action with whole numbers. The fields are ActionCodec's."""

    starts: tuple[int, ...]
    counts: tuple[int, ...]
    whole: tuple[bool, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]
    offsets: tuple[float, ...]
    raw: bool


class Sizes(NamedTuple):
    """All of an environment, apart from its functions, that is built into the code."""

    state_dtype: str
    state_shape: tuple[int, ...]
    blank_state: bytes  # What each reset finds.
    observation_size: int
    discrete_observations: bool
    observation_starts: tuple[int, ...]  # What each entry counts from. Empty if all do from 0.
    action_size: int  # Of a kernel's vector, or 0 if its action is an index.
    action_counts: tuple[int, ...]  # The values of each axis of an index.
    action_starts: tuple[int, ...]  # What each of those counts from.
    action_shape: tuple[int, ...]  # As `step` takes it.
    decoding: Decoding | None

    def blank(self) -> Any:
        return np.frombuffer(self.blank_state, self.state_dtype).reshape(self.state_shape).copy()


def sizes_of(env: Environment) -> Sizes:
    actions, codec, blank = env.actions, env._action_codec, env._blank_state
    first = env._observation_codec.first if env._observation_codec else None
    counts = actions.counts if isinstance(actions, Discrete) else ()
    shape, decoding = () if counts else (actions.size,), None
    if codec:
        shape = (len(codec.whole),) if codec.given.shape is None else codec.given.shape
    if codec and codec.whole.any() and not counts:
        offsets = np.broadcast_to(codec.offsets, codec.low.shape)
        columns = codec.starts, codec.counts, codec.whole, codec.low, codec.high, offsets
        decoding = Decoding._make([*(tuple(c.tolist()) for c in columns), codec.raw])
    return Sizes(
        state_dtype=blank.dtype.str,
        state_shape=blank.shape,
        blank_state=blank.tobytes(),
        observation_size=env.observations.size,
        discrete_observations=isinstance(env.observations, Discrete),
        observation_starts=tuple(first.tolist()) if first is not None and first.any() else (),
        action_size=0 if counts else actions.size,
        action_counts=counts,
        action_starts=tuple(codec.first.tolist()) if codec and counts else (0,),
        action_shape=shape,
        decoding=decoding,
    )


def resetting(compiler: Compiler, sizes: Sizes) -> Loop:
    """Start an episode in each copy."""
    reset = compiler.compile("reset", {"state": sizes.blank(), "rng": GENERATOR}, writes=True)
    results.require_nothing("reset", reset)
    report, blank = _reporter(compiler, sizes), sizes.blank().ravel()

    def loop(frame: Any, params: Any, begin: int, end: int) -> None:
        for copy in range(np.uint64(begin), np.uint64(end)):
            state = frame.state[copy]
            for i in range(len(blank)):
                state.flat[i] = blank[i]
            reset(state, generator_on(frame.random[copy]), params)
            report(frame, copy, state, params)

    return _over_copies(loop, sizes)


def stepping(compiler: Compiler, sizes: Sizes) -> Loop:
    """Take each copy's action."""
    example, decode = _action_decoder(sizes)
    arguments = {"state": sizes.blank(), "action": example, "rng": GENERATOR}
    step = compiler.compile("step", arguments, writes=True)
    results.require_reward_and_flag("step", step)
    report = _reporter(compiler, sizes)

    def loop(frame: Any, params: Any, begin: int, end: int) -> None:
        for copy in range(np.uint64(begin), np.uint64(end)):  # Unsigned, to spare a sign test.
            state, rng = frame.state[copy], generator_on(frame.random[copy])
            reward, terminated = step(state, decode(frame.action[copy]), rng, params)
            report(frame, copy, state, params)
            frame.reward[copy], frame.terminated[copy] = reward, terminated != 0
            keep_scalar()

    return _over_copies(loop, sizes)


def reporting(compiler: Compiler, sizes: Sizes) -> Loop:
    """Write each copy's observation and mask, and leave its state as it is."""
    report = _reporter(compiler, sizes)

    def loop(frame: Any, params: Any, begin: int, end: int) -> None:
        for copy in range(np.uint64(begin), np.uint64(end)):
            report(frame, copy, frame.state[copy], params)

    return _over_copies(loop, sizes)


def _over_copies(loop: Callable[..., None], sizes: Sizes) -> Loop:
    entry = np.int64 if sizes.discrete_observations else np.float64
    action = Pointer(np.float64, (sizes.action_size,)) if sizes.action_size else Pointer(np.int64)
    return Loop(
        loop,
        state=Pointer(sizes.state_dtype, sizes.state_shape),
        random=Pointer(np.uint64, (4,)),
        action=action,
        observation=Pointer(entry, (sizes.observation_size,)),
        mask=Pointer(np.bool_, sizes.action_counts[:1]),  # Only one axis of actions can have one.
        reward=Pointer(np.float64),
        terminated=Pointer(np.bool_),
    )


def _action_decoder(sizes: Sizes) -> tuple[Any, Any]:
    """An example of the action that `step` takes, and a function that makes it of a kernel's."""
    shape, decoding = sizes.action_shape, sizes.decoding
    floats = sizes.action_size and not (decoding and all(decoding.whole))
    example = np.zeros(shape, np.float64 if floats else np.int64)[()]
    if not sizes.action_size and not shape:
        start = sizes.action_starts[0]
        return example, inlined(lambda index: start + index)

    if not sizes.action_size:
        numbers_of = _unravelling(np.array(sizes.action_counts), np.array(sizes.action_starts))
    elif decoding:
        numbers_of = _rounding(decoding, example.dtype.type)
    elif len(shape) == 1:
        return example, inlined(lambda vector: vector)
    else:
        numbers_of = inlined(lambda vector: vector)
    if not shape:
        return example, inlined(lambda action: numbers_of(action)[0])
    return example, inlined(lambda action: numbers_of(action).reshape(shape))


def _unravelling(counts: Any, starts: Any) -> Any:
    """`ActionCodec.decode` for an index."""

    @inlined
    def numbers_of(index: int) -> Any:
        numbers = starts.copy()
        for i in range(len(counts) - 1, -1, -1):
            numbers[i] += index % counts[i]
            index //= counts[i]
        return numbers

    return numbers_of


def _rounding(decoding: Decoding, dtype: Any) -> Any:
    """`ActionCodec.decode` for a vector."""
    starts, counts, whole, low, high, offsets = map(np.array, decoding[:-1])
    raw, rounded = decoding.raw, np.trunc if decoding.raw else np.rint

    @inlined
    def numbers_of(vector: Any) -> Any:
        numbers = np.empty(len(starts), dtype)
        for i, start in enumerate(starts):
            if counts[i]:
                best = start
                for j in range(start + 1, start + counts[i]):
                    if vector[j] > vector[best] and not (raw and vector[best] > 0):
                        best = j
                numbers[i] = low[i] + best - start
            elif whole[i]:
                numbers[i] = min(max(rounded(vector[start] + offsets[i]), low[i]), high[i])
            else:
                numbers[i] = vector[start]
        return numbers

    return numbers_of


def _reporter(compiler: Compiler, sizes: Sizes) -> Any:
    """A function that writes one copy's observation and mask."""
    size, starts = sizes.observation_size, np.array(sizes.observation_starts, np.int64)
    if "observe" in compiler:
        observe = compiler.compile("observe", {"state": sizes.blank()})
        results.require_entries("observe", observe, size, whole=sizes.discrete_observations)
    elif sizes.state_shape == (size,) and size <= 16:
        # A tuple stays in registers. One wide load of what was just stored piecemeal would stall.
        observe = inlined(lambda state, params: as_tuple(state, size))
    else:
        observe = inlined(lambda state, params: state)
    write = results.writer("observe: must return as many entries as `observations` has", (size,))

    @inlined
    def report(frame: Any, copy: int, state: Any, params: Any) -> None:
        row = frame.observation[copy]
        write(row, observe(state, params))
        for i in range(len(starts)):  # Kernels count from 0.
            row[i] -= starts[i]

    if "mask" not in compiler:
        return report
    mask = compiler.compile("mask", {"state": sizes.blank()})
    results.require_entries("mask", mask, sizes.action_counts[0], whole=True)
    write_mask = results.writer("mask: must return a flag per action", sizes.action_counts)

    @inlined
    def report_with_mask(frame: Any, copy: int, state: Any, params: Any) -> None:
        report(frame, copy, state, params)
        write_mask(frame.mask[copy], mask(state, params))

    return report_with_mask
