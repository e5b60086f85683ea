"""Compiles a user's functions with their helpers, or says briefly why Numba cannot."""

import contextlib
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numba
from numba.core import types
from numba.core.compiler_lock import global_compiler_lock

from fastrl._numba import inspection
from fastrl._numba.decorators import inlined
from fastrl._numba.pipeline import Pipeline
from fastrl._numba.snapshot import Snapshot

# What to do about an error of Numba's, by a pattern in its text. The first match counts.
_REMEDIES = {
    r">>> product\(": "a product takes vectors, or two matrices with floats of one type",
    "only supported on float": "give it an array of floats",
    "^AssertionError$": "one cause is a float added to a list of integers",
    "Untyped global name|in globals|of type Module.<module '<|Selector.*List": (
        "a global must be a number, array, tuple, named tuple, enum, module or plain function, "
        "and other data goes in `params`"
    ),
}


class Compiler:
    """Compiles some plain functions, by their roles such as "step", for one type of `params`."""

    def __init__(self, functions: Mapping[str, Callable[..., Any]], params_type: Any) -> None:
        self._functions, self._params_type = functions, params_type
        self._compiled: dict[Any, Any] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._functions

    def parameters(self, name: str) -> list[str]:
        """What a function calls its arguments."""
        return list(inspect.signature(self._functions[name]).parameters)

    def compile(
        self,
        name: str,
        arguments: Mapping[str, Any],
        *,
        writes: bool = False,
        seeded: bool = True,
    ) -> Any:
        """Compile a function, with bounds checks.

        Args:
            name: Its role.
            arguments: An example of each argument before `params`, or its Numba type.
            writes: Whether its job is to write into its first argument, an array.
            seeded: Whether to refuse it if it draws from a global random generator.

        Returns:
            A function for compiled code alone. It takes `arguments` and then `params`, whether or
            not the user's does.
        """
        kinds = [x if isinstance(x, types.Type) else numba.typeof(x) for x in arguments.values()]
        key = name, *kinds
        if key not in self._compiled:
            plain, passed = self._functions[name], self._count_passed(name, list(arguments))
            if writes:
                inspection.require_no_rebinding(name, plain)
            compiled, parts = _compile(name, plain, [*kinds, self._params_type], passed)
            if writes:
                for part in parts:
                    inspection.require_no_truncation(name, part, kinds[0])
            if seeded:
                advice = (
                    "use `rng`"
                    if "rng" in arguments
                    else "the same arguments must give the same result"
                )
                inspection.require_no_global_generator(name, compiled, advice)
            self._compiled[key] = compiled
        return self._compiled[key]

    def _count_passed(self, name: str, arguments: list[str]) -> int:
        """How many arguments the function gets: these, and `params` if it has a place for them."""
        signature, listed = inspect.signature(self._functions[name]), ", ".join(arguments)
        extra = list(signature.parameters.values())[len(arguments) :]
        required = [parameter.default is parameter.empty for parameter in extra]
        if len(signature.parameters) < len(arguments) or any(required[1:]):
            raise TypeError(f"{name}: must take ({listed}) or ({listed}, params), not {signature}")
        has_params = self._params_type != types.none
        if any(required) and not has_params:
            raise TypeError(f"{name}: takes `{extra[0].name}`, but params= was not given")
        return len(arguments) + bool(extra and has_params)


def _compile(name: str, plain: Any, kinds: list[Any], passed: int) -> tuple[Any, list[Any]]:
    """Compile `plain`, to be called on the first `passed` of some arguments of these `kinds`.

    Returns the function that takes them all, and the compiled `plain` and undecorated helpers.
    """
    undecorated, with_signatures = [], []

    def jit(copy: Any) -> Any:
        _make_positional(copy)
        ours = {"boundscheck": True, "pipeline_class": Pipeline}
        if copy.njit is None:
            undecorated.append(inlined(copy, **ours))
            return undecorated[-1]
        options, signatures = copy.njit
        with_signatures.append((numba.jit(**options | ours)(copy), signatures))
        return with_signatures[-1][0]

    inner = Snapshot(plain, wrap=jit).function
    outer = inlined(lambda *values: inner(*values[:passed]))
    try:
        with _bounds_checks_allowed():
            for helper, signatures in reversed(with_signatures):
                for signature in signatures:
                    helper.compile(signature)
                helper.disable_compile(bool(signatures))
            outer.compile((types.StarArgTuple(kinds),))
    except Exception as error:  # Not all that Numba raises is a NumbaError.
        raise TypeError(f"{name}: Numba cannot compile {plain.__name__}: {_gist(error)}") from None
    return outer, undecorated


def _make_positional(function: Any) -> None:
    """Make keyword-only parameters ordinary ones, since Numba fills them from the wrong place."""
    code, empty = function.__code__, inspect.Parameter.empty
    if names := code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount]:
        if code.co_flags & inspect.CO_VARARGS:
            place = f"{code.co_filename}, line {code.co_firstlineno}"
            raise TypeError(f"{code.co_name}: cannot take `{names[0]}` after *args ({place})")
        defaults = [(function.__kwdefaults__ or {}).get(name, empty) for name in names]
        function.__defaults__ = *(function.__defaults__ or ()), *defaults
        count = code.co_argcount + len(names)
        function.__code__ = code.replace(co_argcount=count, co_kwonlyargcount=0)


@contextlib.contextmanager
def _bounds_checks_allowed() -> Iterator[None]:
    """NUMBA_BOUNDSCHECK=0 would overrule our request, and let a bad index reach any memory."""
    with global_compiler_lock:
        setting = numba.config.BOUNDSCHECK
        try:
            numba.config.BOUNDSCHECK = setting or None
            yield
        finally:
            numba.config.BOUNDSCHECK = setting


def _gist(error: Exception) -> str:
    """The cause and the user's line, out of the pages that Numba writes."""
    text = re.sub(r"\x1b\[[\d;]*m", "", str(error) or type(error).__name__)
    lines = [line.strip() for line in text.splitlines()]
    noise = "Failed in nopython mode", "During:"
    cause = " ".join([line for line in lines if line and not line.startswith(noise)][:2])
    cause = re.split(r" (?:File \"|During:|There are \d+ candidate|as globals are)", cause)[0]
    cause = re.sub("No implementation of function .* >>>", "it has no", cause)
    remedies = [remedy for pattern, remedy in _REMEDIES.items() if re.search(pattern, text)]
    cause = "; ".join([cause.rstrip("."), *remedies[:1]])
    places = re.findall(r'File "(.*?)", line (\d+)', text)
    places = [(path, line) for path, line in places if not re.search(r"(^|/)_?numba/", path)]
    places.sort(key=lambda place: "lib/python3" in place[0])  # Libraries come after the user.
    return cause + (" ({}, line {})".format(*places[0]) if places else "")
