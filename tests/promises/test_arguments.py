"""Arguments as people have them give the clean result, and hostile ones a promised exception."""

import re

import numpy as np
import pytest

from . import variants
from .rows import PROMISED, REFUSALS, contents, difference, each, some_or_the_rest
from .table import ROWS


def free_arguments(row):
    return [key for key in row.arguments if key not in ("self", "*", *row.fixed.split())]


def assert_forms_agree(row, forms_of):
    expected = row.run(row.build())
    for key in set(free_arguments(row)) - set(row.writes.split()):
        for name, form in forms_of(row.arguments[key]).items():
            arguments = row.build() | {key: form}
            assert not difference(row.run(arguments), expected, 1e-12), f"{key} as {name}"
            kept = form.tolist() if hasattr(form, "tolist") else form
            assert np.array_equal(kept, row.arguments[key]), f"{key} as {name} was changed"


@each(row for row in ROWS if not row.compiles)
def test_arrays_and_numbers_as_people_have_them(row):
    assert_forms_agree(row, variants.disguises)


@pytest.mark.slow
@each(row for row in ROWS if not row.compiles)
def test_tensors(row):
    torch = pytest.importorskip("torch")

    def tensors(value):
        if not isinstance(value, np.ndarray):
            return {}
        return {"a tensor": torch.tensor(value, requires_grad=value.dtype.kind == "f")}

    assert_forms_agree(row, tensors)


def hostile_cases(row):
    rng, arguments = np.random.default_rng(0), row.build()
    for key in free_arguments(row):
        values = variants.hostile(arguments[key], rng, huge=key not in row.work.split())
        yield from ((f"{key}: {name}", key, value) for name, value in values.items())


def fault(row, key, value, before):
    """How the call breaks a promise when `value` is its `key`, if it does."""
    arguments = row.build() | {key: value}
    try:
        result = row.bind(arguments)()
    except PROMISED as error:
        # A message may use another name, as "action: ..." does for one of `actions`.
        names = "|".join(map(re.escape, [*row.arguments, "memory"]))
        if type(error) in REFUSALS and not re.search(rf"^\S+: |\b({names})\b", str(error)):
            return f"names no argument in {error!r}"
        kept = {name: arguments[name] for name in before if name != key}
        changed = [n for n, v in kept.items() if difference(contents(v), before[n])]
        return f"is refused, but changes {changed}" if changed else None
    try:
        seen = row.finish(arguments, result)
    except PROMISED:
        return None
    lost = [place for place, a in seen.items() if a.dtype.kind in "fc" and np.isnan(a).any()]
    return f"gives NaN in {lost[0]}" if lost and key not in row.stores.split() else None


def assert_no_faults(row, cases, find_faults):
    changeable = {"self", *row.writes.split()}
    before = {key: contents(value) for key, value in row.build().items() if key in changeable}
    find_faults(lambda *case: fault(row, *case, before), cases)


@some_or_the_rest(0.4)
@each(row for row in ROWS if free_arguments(row) and not row.compiles)
def test_hostile_arguments(row, sample, find_faults):
    row.run(row.build())  # Whatever this compiles, later tests get too.
    assert_no_faults(row, sample(hostile_cases(row)), find_faults)


@each(row for row in ROWS if row.compiles)
def test_hostile_arguments_beside_a_users_functions(row, find_faults):
    row.run(row.build())
    cases = [(f"{key}: ragged", key, [[1], [2, 3]]) for key in free_arguments(row)]
    assert_no_faults(row, cases, find_faults)
