"""Runs the code in the README, the docs and the examples."""

import contextlib
import pathlib
import re
import runpy

import pytest

ROOT = pathlib.Path(__file__).parents[1]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NOT_IN_THE_TEST_EXTRA = {"control", "quantecon", "ray", "stable_baselines3", "torch"}
SHORTENED = {
    "auxiliary_losses": "--steps 300 --seeds 2",
    "policy_attack": "--steps 1100 --episodes 2",
    "robotic_priors": "--steps 1000 --updates 50",
    "torch_dqn": "--steps 2000",
}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")


@contextlib.contextmanager
def skipped_without_a_peer():
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in NOT_IN_THE_TEST_EXTRA:
            raise
        pytest.skip(f"needs {error.name}")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs_and_its_links_lead_somewhere(page):
    text, namespace = page.read_text(), {"__name__": "__main__"}
    for block in PYTHON_BLOCK.finditer(text):
        lines_above = "\n" * text.count("\n", 0, block.start(1))
        with skipped_without_a_peer():
            exec(compile(lines_above + block[1], page, "exec"), namespace)

    prose = re.sub(r"```.*?```|`.*?`", "", text, flags=re.DOTALL)
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", prose):
        assert (page.parent / target).exists(), target


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_an_example_runs_and_reports(script, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", [str(script), *SHORTENED.get(script.stem, "").split()])
    with skipped_without_a_peer():
        runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out
