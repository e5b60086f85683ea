"""Gives public objects their public paths."""

import sys


def publish(package: str) -> None:
    """Make `package` the module of all in its `__all__`, so that pickles name no private file."""
    module = sys.modules[package]
    for name in module.__all__:
        getattr(module, name).__module__ = package
