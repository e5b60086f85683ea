"""Writes the tables of docs/performance.md, and the README's chart, from runs of the benchmarks.

python bench/report.py build/run-*.json
"""

import json
import re
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
TABLES = re.compile(r"(?<=<!-- tables -->\n).*(?=<!-- end of tables -->)", re.DOTALL)
CHARTED = {
    "bellman model=lake, 250000 states": "Bellman backup, 250,000 states",
    "solve model=scattered, 20000 states": "Solve a random MDP",
    "solve model=lake, 10000 states": "Solve a slippery grid",
    "q_update_singly": "One Q update from Python",
    "q_update_batch states=100000 actions=8 count=200000": "Q updates in bulk",
    "taxi_as_an_mdp": "Q-learning on Taxi",
    "replay_sample capacity=1000000 batch=256": "Sample 256 of a million",
    "replay_prioritized_sample_and_update capacity=1000000": "Prioritized sample and update",
    "solve_dare n=4": "Riccati solve, 4 states",
    "solve_dare n=100": "Riccati solve, 100 states",
    "ilqr_unicycle horizon=100": "iLQR, 100 steps",
    "mpc_100_steps bounds=inputs horizon=30": "MPC, horizon 30",
    "ppo_on_cart_pole": "PPO, two layers of 64",
    "dqn_256_steps_and_128_updates width=64": "DQN, two layers of 64",
    "ars": "Random search on CartPole",
    "uct game=connect_four simulations=50000": "Tree search on Connect Four",
}


@dataclass
class Group:
    """One problem, and the least seconds that each side took on it."""

    caption: str
    size: str
    seconds: dict[str, float] = field(default_factory=dict)

    @property
    def gains(self) -> dict[str, float]:
        """Each other side's time over fastrl's, the fastest side first."""
        others = sorted((time, side) for side, time in self.seconds.items() if side != "fastrl")
        return {side: time / self.seconds["fastrl"] for time, side in others}


def read(results: list[Path]) -> dict[str, dict[str, Group]]:
    """The groups of each subject, by name."""
    subjects: dict[str, dict[str, Group]] = defaultdict(dict)
    for run in (run for path in results for run in json.loads(path.read_text())["benchmarks"]):
        subject = Path(run["fullname"].split("::")[0]).stem.removeprefix("test_")
        group = subjects[subject].setdefault(run["group"], Group(**run["extra_info"]))
        side, seconds = run["params"]["side"], run["stats"]["min"]
        group.seconds[side] = min(seconds, group.seconds.get(side, seconds))
    return subjects


def rounded(number: float) -> str:
    return f"{float(f'{number:.{2 if number < 100 else 3}g}'):,g}"


def duration(seconds: float) -> str:
    units = [("s", 1.0), ("ms", 1e-3), ("us", 1e-6), ("ns", 1e-9)]
    name, unit = next(pair for pair in units if seconds >= pair[1])
    return f"{rounded(seconds / unit)} {name}"


def table(subject: str, groups: dict[str, Group]) -> str:
    lines = [
        f"### `bench/test_{subject}.py`\n",
        "| What | Size | fastrl | Gain over |",
        "|---" * 4 + "|",
    ]
    above = None
    for group in groups.values():
        gains = [
            f"{side} {rounded(gain)}x" if gain > 0.995 else f"**{side} {rounded(gain)}x**"
            for side, gain in group.gains.items()
        ]
        caption, above = "" if group.caption == above else group.caption, group.caption
        cells = caption, group.size, duration(group.seconds["fastrl"]), ", ".join(gains)
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def chart(groups: dict[str, Group]) -> None:
    rivals = [
        next(pair for pair in groups[name].gains.items() if not pair[0].startswith("fastrl"))
        for name in CHARTED
    ]
    figure, axes = plt.subplots(figsize=(8, 0.32 * len(rivals) + 0.9), layout="constrained")
    bars = axes.barh(list(CHARTED.values()), [gain - 1 for _, gain in rivals], left=1)
    axes.bar_label(
        bars,
        [f"{rounded(gain)}x {side.replace('reference', 'NumPy')}" for side, gain in rivals],
        padding=4,
    )
    axes.set(xscale="log", xlabel="Times faster than the fastest alternative measured")
    axes.set_xlim(right=3 * max(gain for _, gain in rivals))
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.spines[["top", "right"]].set_visible(False)
    axes.invert_yaxis()
    figure.savefig(DOCS / "speed.png", dpi=110)


def main(results: list[Path]) -> None:
    subjects, page = read(results), DOCS / "performance.md"
    tables = "\n".join(table(*subject) for subject in subjects.items())
    page.write_text(TABLES.sub(lambda _: tables, page.read_text()))
    chart({name: group for groups in subjects.values() for name, group in groups.items()})


if __name__ == "__main__":
    main([Path(name) for name in sys.argv[1:]])
