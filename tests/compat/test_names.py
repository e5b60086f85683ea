"""A name that a drop-in module shares with its original is a drop-in, or the original itself."""

import importlib
import pkgutil

import pytest

import fastrl.compat

ORIGINALS = {
    "control": ["control", "control.matlab"],
    "mdptoolbox": ["mdptoolbox"],
    "mdptoolbox.error": ["mdptoolbox.error"],
    "mdptoolbox.example": ["mdptoolbox.example"],
    "mdptoolbox.mdp": ["mdptoolbox.mdp"],
    "quantecon": ["quantecon", "quantecon.markov"],
    "sb3": ["stable_baselines3", "stable_baselines3.common.buffers"],
    "scipy": ["scipy", "scipy.linalg"],
}


def test_every_public_module_has_its_originals_listed():
    found = pkgutil.walk_packages(fastrl.compat.__path__, "fastrl.compat.")
    public = {module.name for module in found if "._" not in module.name}
    assert public == {f"fastrl.compat.{name}" for name in ORIGINALS}


@pytest.mark.parametrize("name", ORIGINALS)
def test_no_helper_shows_under_a_name_of_the_original(name):
    pytest.importorskip(ORIGINALS[name][0])
    ours = importlib.import_module(f"fastrl.compat.{name}")
    for original in map(importlib.import_module, ORIGINALS[name]):
        leaked = [
            key
            for key, value in vars(ours).items()
            if not key.startswith("_")
            and key not in getattr(ours, "__all__", ())
            and getattr(value, "__module__", None) != ours.__name__
            and getattr(original, key, value) is not value
        ]
        assert not leaked
