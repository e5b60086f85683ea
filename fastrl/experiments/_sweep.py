"""Runs a function or a learner for every seed and choice of settings."""

from __future__ import annotations

import collections
import contextlib
import contextvars
import functools
import importlib.metadata
import itertools
import math
import platform
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent import futures
from typing import TYPE_CHECKING, Any

import numpy as np

from fastrl import _core
from fastrl._base import checks
from fastrl._base.progress import progress_bar
from fastrl.experiments._copies import own_copies, require_faithful_copies
from fastrl.experiments._fingerprint import fingerprint
from fastrl.experiments._ledger import Ledger, SweepError
from fastrl.experiments._runs import Choice
from fastrl.search.policies._parcel import Parcel, build, pack

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from fastrl._base.archive import StrPath
    from fastrl.experiments._ledger import Outcome
    from fastrl.experiments._runs import Runs, Stored

    Settings = Mapping[str, Iterable[Any]] | Iterable[Mapping[str, Any]] | None

__all__ = ["SweepError", "sweep", "train"]  # Pickles of the error name this module.

_MOST_RUNS = 10**6
_PIECE_SECONDS = 0.05
_LIBRARIES = "numpy", "scipy", "numba", "gymnasium", "mujoco", "torch"
_stop: contextvars.ContextVar[threading.Event | None] = contextvars.ContextVar("stop", default=None)


def sweep(
    experiment: Callable[..., Any],
    *,
    seeds: int | Iterable[int],
    settings: Settings = None,
    folder: StrPath | None = None,
    accept_changes: bool = False,
    executor: futures.Executor | None = None,
    progress: bool = False,
) -> Runs:
    """Call `experiment(seed=seed, **choice)` for every seed and every choice of settings.

    Args:
        experiment: Returns a dict of numbers and arrays; or one of them, which is named "score"; or
            a learner, which stands for its "episode_returns", "episode_lengths" and "steps".
        seeds: How many, from 0, or the seeds themselves.
        settings: A dict of lists, for all their combinations, or a list of dicts. Each run gets
            its own copy of them.
        folder: Where each run is kept as it finishes. Those that are there are used once some of
            them, usually one for each choice of settings, have given the same results again.
        accept_changes: Whether to take the runs in `folder` as this experiment's, with no check.
        executor: Where to run. By default, on as many threads as fastrl has.
        progress: Whether to show a bar.

    Returns:
        The runs, in the order of their settings and then of their seeds.

    Raises:
        SweepError: Some runs raised. The others have finished.
        ValueError: `folder` holds another experiment's runs. Nothing in it has changed.
    """
    if not callable(experiment):
        raise TypeError(f"experiment: must be callable, not {type(experiment).__name__}")
    if executor is not None and not isinstance(executor, futures.Executor):
        raise TypeError(f"executor: must be a concurrent.futures.Executor, not {executor!r}")
    plan = _plan(settings, seeds)
    ledger = Ledger(plan)
    if folder is not None:
        ledger.open(folder, _identity(experiment))
    checked = [] if accept_changes else ledger.to_check()
    due = [name for name in plan if name not in ledger.finished]
    perform = functools.partial(_perform, experiment, _threads_per_process(executor))

    started: dict[futures.Future[Outcome], str] = {}
    with _workers(executor) as workers, progress_bar(progress, "run", len(plan)) as show:
        repeats: dict[futures.Future[Outcome], Stored] = {}
        try:
            for stored in ledger.to_repeat(checked):
                settings_then = ledger.settings_of(stored)
                repeats[workers.submit(perform, settings_then, stored.run.seed)] = stored
            for future in futures.as_completed(repeats):
                ledger.confirm(repeats[future], future)
            ledger.vouch(checked, ledger.identity)
            for name in due:
                choice, seed = plan[name]
                try:
                    started[workers.submit(perform, choice.settings, seed)] = name
                except futures.BrokenExecutor as error:
                    ledger.failed[name] = error
            for future in futures.as_completed(started):
                ledger.record(started[future], future)
                del started[future]
                if show:
                    show(len(ledger.finished) + len(ledger.failed))
        finally:  # After Ctrl-C, a run that cannot be called off is kept when it ends.
            for future in repeats:
                future.cancel()
            for future in [future for future in started if not future.cancel()]:
                future.add_done_callback(functools.partial(ledger.record, started[future]))
    if folder is not None:
        ledger.close(_identity(experiment))
    return ledger.runs()


def train(
    learner: Callable[..., Any],
    env: Any,
    *,
    seeds: int | Iterable[int],
    steps: int | None = None,
    episodes: int | None = None,
    measure: Callable[[Any], Any] | None = None,
    settings: Settings = None,
    folder: StrPath | None = None,
    accept_changes: bool = False,
    executor: futures.Executor | None = None,
    progress: bool = False,
    **options: Any,
) -> Runs:
    """`sweep` over `learner(env, seed=seed, **options, **choice)`, for `steps` or for `episodes`.

    `env` may be a function that makes one, and no run sees another's changes to it or to an option.
    The results are the learner's, and those of `measure(learner)` at the end.
    """
    if (steps is None) == (episodes is None):
        raise TypeError("steps: give either a number of steps, or episodes=")
    for name, function in ("learner", learner), ("measure", measure or len):
        if not callable(function):
            raise TypeError(f"{name}: must be callable, not {type(function).__name__}")
    unit, amount = ("episodes", episodes) if steps is None else ("steps", steps)
    choices = _choices(settings)
    if twice := sorted({"seed", *itertools.chain(*choices)} & options.keys()):
        raise TypeError(f"{twice[0]}: varies between runs, so it cannot also be an option")
    job = _Training(learner, options, unit, checks.integer(unit, amount, 1), measure)
    job.place(env, shared=executor is None or isinstance(executor, futures.ThreadPoolExecutor))
    return sweep(
        job, seeds=seeds, settings=choices, folder=folder, accept_changes=accept_changes,
        executor=executor, progress=progress,
    )  # fmt: skip


class _Training:
    def __init__(
        self,
        learner: Callable[..., Any],
        options: dict[str, Any],
        unit: str,
        amount: int,
        measure: Callable[[Any], Any] | None,
    ) -> None:
        self.recipe = learner, options, unit, amount, measure
        self.env: Any = None

    def place(self, source: Any, *, shared: bool) -> None:
        """Threads share a compiled environment. Otherwise each run opens its own."""
        env = build(source)
        if env.compiled and shared:
            env._table()  # Compiles it once, and not in every thread.
        self.env = env if env.compiled and shared else pack(source, env)

    def opened(self) -> Any:
        return self.env.fresh() if isinstance(self.env, Parcel) else self.env

    def __call__(self, seed: int, **choice: Any) -> dict[str, NDArray[Any]]:
        # One copy of both, as a setting may refer to an option.
        with own_copies(dict(**self.recipe[1], **choice)) as options:
            return self._learn(seed, options)

    def _learn(self, seed: int, options: dict[str, Any]) -> dict[str, NDArray[Any]]:
        learner, _, unit, left, measure = self.recipe
        agent = learner(self.opened(), seed=seed, **options)
        stride, stop = 1, _stop.get()
        # Ctrl-C reaches only the main thread, so the others learn in pieces and look in between.
        while left:
            if stop and stop.is_set():
                raise futures.CancelledError
            began, piece = time.monotonic(), min(stride, left) if stop else left
            agent.learn(**{unit: piece})
            left -= piece
            quick = time.monotonic() - began < _PIECE_SECONDS
            stride = 4 * stride if quick else (stride + 1) // 2
        return _results(agent) | (_results(measure(agent)) if measure else {})


def _identity(experiment: Any) -> str:
    if isinstance(experiment, _Training):
        experiment = experiment.recipe, experiment.opened()
    return f"{_fastrl_version()} {fingerprint(experiment)}"


def _threads_per_process(executor: Any) -> int | None:
    """A worker's share of fastrl's threads, as each process of a pool would start them all."""
    if not isinstance(executor, futures.ProcessPoolExecutor):
        return None
    return max(_core.num_threads() // vars(executor)["_max_workers"], 1)


@contextlib.contextmanager
def _workers(executor: futures.Executor | None) -> Iterator[futures.Executor]:
    if executor is not None:
        yield executor
        return
    stop = threading.Event()
    threads = futures.ThreadPoolExecutor(_core.num_threads(), "fastrl", _stop.set, (stop,))
    wait = True  # A thread that is still exiting could hold a lock at the caller's next fork.
    try:
        yield threads
    except KeyboardInterrupt:
        wait = False
        raise
    finally:
        stop.set()
        threads.shutdown(wait, cancel_futures=True)


def _choices(settings: Settings) -> list[dict[str, Any]]:
    if isinstance(settings, Mapping):
        for name, values in settings.items():
            if isinstance(values, str | Mapping) or not np.iterable(values):
                raise TypeError(f"settings: {name} must be a list of values, not {values!r}")
        columns = [list(itertools.islice(values, _MOST_RUNS + 1)) for values in settings.values()]
        checks.integer("settings", math.prod(map(len, columns)), 0, _MOST_RUNS)
        settings = [dict(zip(settings, row, strict=True)) for row in itertools.product(*columns)]
    given: Any = [{}] if settings is None else settings
    choices = list(itertools.islice(given, _MOST_RUNS + 1)) if np.iterable(given) else [given]
    for choice in choices:
        if not (isinstance(choice, Mapping) and all(type(key) is str for key in choice)):
            raise TypeError(f"settings: must be a dict of lists or a list of dicts, not {choice!r}")
        if "seed" in choice:
            raise ValueError("settings: must not include the seed, which comes from seeds=")
    if not choices:
        raise ValueError("settings: must leave at least one choice")
    return [dict(choice) for choice in choices]


def _plan(settings: Settings, seeds: Any) -> dict[str, tuple[Choice, int]]:
    choices = [Choice(choice) for choice in _choices(settings)]
    require_faithful_copies(choice.settings for choice in choices)
    if isinstance(seeds, np.ndarray) and seeds.dtype.kind == "f":
        seeds = checks.integers("seeds", seeds)
    given = seeds if np.iterable(seeds) else range(checks.integer("seeds", seeds, 1))
    listed = list(itertools.islice(given, _MOST_RUNS // len(choices) + 1))
    if not 0 < len(listed) * len(choices) <= _MOST_RUNS:
        raise ValueError(f"seeds: must make from 1 to {_MOST_RUNS} runs")
    listed = [checks.integer("seeds", seed, 0, 2**128) for seed in listed]
    for name, keys in ("seeds", listed), ("settings", [choice.key for choice in choices]):
        if repeated := [key for key, count in collections.Counter(keys).items() if count > 1]:
            raise ValueError(f"{name}: {repeated[0]} is given twice")
    return {choice.file_name(seed): (choice, seed) for choice in choices for seed in listed}


def _perform(
    experiment: Callable[..., Any], threads: int | None, choice: dict[str, Any], seed: int
) -> Outcome:
    if threads is not None and threads < _core.num_threads():
        _core.set_num_threads(threads)
    began = time.perf_counter()
    copies_itself = isinstance(experiment, _Training)
    with contextlib.nullcontext(choice) if copies_itself else own_copies(choice) as settings:
        results = _results(experiment(seed=seed, **settings))
    seconds = time.perf_counter() - began
    versions = {
        "fastrl": _fastrl_version(),
        "python": platform.python_version(),
        "isa": _core.isa(),
    }
    for name in _LIBRARIES:
        if version := getattr(sys.modules.get(name), "__version__", None):
            versions[name] = str(version)
    return results, versions, seconds


def _results(value: Any) -> dict[str, NDArray[Any]]:
    if hasattr(value, "episode_returns"):
        names = "episode_returns", "episode_lengths", "steps"
        value = {name: getattr(value, name) for name in names if hasattr(value, name)}
    named = value if isinstance(value, Mapping) else {"score": value}
    for name in named:
        if not (isinstance(name, str) and name.isprintable()):
            raise TypeError(f"experiment: must name its results with plain text, not {name!r}")
    return {name: np.array(checks.array(name, item)) for name, item in named.items()}


@functools.cache
def _fastrl_version() -> str:
    return importlib.metadata.version("fastrl-core")
