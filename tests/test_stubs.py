"""Editors show a compiled call's docstring from its stub, so the two must be the same."""

import ast
import importlib
import inspect
from pathlib import Path

import pytest


def calls(tree, owner):
    for node in tree.body:
        if isinstance(node, ast.ClassDef):
            yield from calls(node, getattr(owner, node.name))
        elif isinstance(node, ast.FunctionDef) and not node.name.startswith("_"):
            yield node, getattr(owner, node.name)


@pytest.mark.parametrize("name", ["fastrl.replay._per_step", "fastrl.updates._rules"])
def test_a_stub_has_the_docstrings_and_parameters_of_its_module(name):
    module = importlib.import_module(name)
    stub = Path(module.__file__).with_name(f"{name.rpartition('.')[2]}.pyi")
    found = list(calls(ast.parse(stub.read_text()), module))
    assert found
    for node, call in found:
        assert ast.get_docstring(node) == inspect.getdoc(call)
        parameters = [a.arg for a in ast.walk(node.args) if isinstance(a, ast.arg)]
        assert parameters == list(inspect.signature(call).parameters)
