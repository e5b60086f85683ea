"""The table is complete."""

import enum
import importlib
import inspect

import fastrl

from .table import ROWS

# They are the oracle, run only inside Numba, or keep to other libraries' contracts.
OTHER_PACKAGES = {"reference", "jit", "compat"}

# Only fastrl builds these, or they merely hold what they are given. Their methods need rows.
NOT_BUILT = {"tabular.TabularLearner", "tabular.ActiveLearner", "tabular.PassiveLearner"}
NOT_BUILT |= {"replay.Batch", "search.Strategy", "search.TreeSearch"}

# tests/test_package.py has the settings, and tests/replay/test_batches.py the tensors.
ELSEWHERE = {"get_include", "get_num_threads", "set_num_threads", "show_config"}
ELSEWHERE |= {"planning.Solution.plot", "replay.Batch.map", "replay.Batch.to_torch"}
# tests/planning/ has the data frames.
ELSEWHERE |= {
    f"planning.{kind}Solution.to_frame"
    for kind in ("", "Average", "Constrained", "Horizon", "Soft")
}
# tests/experiments/ has the plot and Ray.
ELSEWHERE |= {"experiments.plot_learning_curves", "experiments.RayExecutor"}
ELSEWHERE |= {"experiments.RayExecutor.submit", "experiments.RayExecutor.shutdown"}
ELSEWHERE |= {"deep.make_atari", "deep.DQN.to_torch", "deep.Perceptron.to_torch"}  # tests/deep
ELSEWHERE |= {"nn.Perceptron.to_torch", "envs.Environment.close"}  # tests/nn and tests/deep
ELSEWHERE |= {
    "deep.Policy.to_onnx",
    "deep.Policy.to_torch",
    "deep.Policy.to_flat",
}  # tests/learning
ELSEWHERE |= {"envs.from_c"}  # tests/capi


def identity(name, call):
    """An inherited method counts once, but each class has a checkpoint of its own."""
    if name.endswith((".save", ".load")):
        return name
    return getattr(call, "__func__", call)


def is_record(cls):
    frozen = getattr(getattr(cls, "__dataclass_params__", None), "frozen", False)
    return frozen or issubclass(cls, tuple | Exception | enum.Enum)


def public_calls():
    for package in sorted(fastrl._SUBPACKAGES.keys() - OTHER_PACKAGES):
        module = importlib.import_module(f"fastrl.{package}")
        for short in module.__all__:
            name, value = f"{package}.{short}", getattr(module, short)
            if not inspect.isclass(value):
                yield name, value
                continue
            if not is_record(value) and name not in NOT_BUILT:
                yield name, value
            for method, call in inspect.getmembers(value, callable):
                ours = (getattr(call, "__module__", None) or "").startswith("fastrl")
                if (
                    ours
                    and method[0] != "_"
                    and not (name in NOT_BUILT and method in ("save", "load"))
                ):
                    yield f"{name}.{method}", call
    yield from (
        (name, getattr(fastrl, name)) for name in fastrl.__all__ if name not in fastrl._HOMES
    )


def test_every_public_call_has_a_row():
    covered = {identity(row.name, row.function) for row in ROWS}
    missing = {name for name, call in public_calls() if identity(name, call) not in covered}
    assert missing - {"ConvergenceError"} == ELSEWHERE, "add a row to tests/promises/table/"
