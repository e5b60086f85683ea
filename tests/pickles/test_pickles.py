"""Pickles that a release wrote still open, and new ones name only what is public."""

import importlib
import io
import pickle
import sys
import zipfile
from importlib.metadata import distributions
from pathlib import Path

import numpy as np
import pytest
from packaging.version import Version

HERE = Path(__file__).parent
sys.path.append(str(HERE))  # The pickles name `pickled_objects`.
kept = importlib.import_module("pickled_objects")
COMPILING = {
    "MDP.from_choices",
    "MDP.from_function",
    "ILQR",
    "Trajectory",
    "from_functions",
    "Game",
}
QUANTECON = next((Version(found.version) for found in distributions(name="quantecon")), None)
MARKS = dict.fromkeys(COMPILING, pytest.mark.slow)
MARKS["DiscreteDP"] = pytest.mark.skipif(
    QUANTECON is not None and Version("0.11.4") > QUANTECON, reason="in 0.11.0 it cannot pickle"
)


def each(names):
    marked = [pytest.param(name, marks=MARKS.get(name, ())) for name in names]
    return pytest.mark.parametrize("name", marked)


class NamingUnpickler(pickle.Unpickler):
    def __init__(self, data):
        super().__init__(io.BytesIO(data))
        self.names = set()

    def find_class(self, module, name):
        self.names.add(f"{module}.{name}")
        return super().find_class(module, name)


def stored(release, name):
    """The pickle, and the numbers that using it gave."""
    pytest.importorskip(kept.NEEDS.get(name, "numpy"))
    with zipfile.ZipFile(release) as archive:
        return archive.read(f"{name}.pickle"), np.load(archive.open(f"{name}.npy"))


@pytest.mark.parametrize(
    ("name", "release"),
    [
        pytest.param(name, release, marks=MARKS.get(name, ()), id=f"{name}-{release.stem}")
        for release in sorted(HERE.glob("*.zip"))
        for name in [
            Path(entry).stem
            for entry in zipfile.ZipFile(release).namelist()
            if entry.endswith(".pickle")
        ]
    ],
)
def test_a_released_pickle_opens_and_acts_as_it_did(name, release):
    data, expected = stored(release, name)
    _, use = kept.OBJECTS[name]
    np.testing.assert_allclose(use(pickle.loads(data)), expected, rtol=1e-5, atol=1e-7)


@each(sorted(kept.OBJECTS))
def test_a_new_pickle_names_only_public_paths(name):
    pytest.importorskip(kept.NEEDS.get(name, "numpy"))
    make, use = kept.OBJECTS[name]
    original = make()
    unpickler = NamingUnpickler(pickle.dumps(original))
    copy = unpickler.load()
    assert not [path for path in unpickler.names if path.startswith("fastrl") and "._" in path]
    np.testing.assert_allclose(use(copy), use(original), rtol=1e-12)


def test_released_plans_gain_what_later_ones_have():
    names = "AverageSolution", "HorizonSolution"
    average, plan = (pickle.loads(stored(HERE / "3e12e9b.zip", name)[0]) for name in names)
    assert average.to_frame().gain.tolist() == [average.gain] * 3
    assert plan.to_frame().action.tolist() == plan.policy.ravel().tolist()


def test_a_released_sample_from_numba_code_opens():
    assert pickle.loads(b"cfastrl.jit.replay\nBatch\n.")._fields[:2] == ("obs", "action")


@pytest.mark.slow
def test_a_released_model_opens_with_params_that_are_now_refused():
    pandas = pytest.importorskip("pandas")
    mdp = pickle.loads(stored(HERE / "3e12e9b.zip", "MDP.from_function")[0])
    state = {"_function": lambda state, action, p: (1.0, state, p.pay[state]), "_space": 2}
    state |= {"_actions": 1, "_start": None, "_time_limit": None}
    old = object.__new__(type(mdp))
    old.__setstate__(state | {"_given": {"pay": pandas.Series([1.0, 2.0], ["a", "b"])}})
    assert old.rewards.tolist() == [[1], [2]]
