from functools import cache, partial

import numpy as np

from fastrl import envs, search

from . import CHECKPOINTS, add, add_checkpoint, numbers

cart_pole, noughts = partial(cache(envs.make), "CartPole"), partial(cache(search.tic_tac_toe))
POPULATION, OBS, BOARD = numbers(3, 8), numbers(4), np.array([1, -1, 0, 0, -1, 0, 0, 0, 0])

ROLLING = {"env": cart_pole, "hidden": (2,), "time_limit": 20}
LEARNING = ROLLING | {"noise": 0.5, "directions": 2, "initial": numbers(16), "seed": 0}
STRATEGIES = {
    "ARS": {"step_size": 0.25, "top": 1},
    "ES": {"learning_rate": 0.25, "weight_decay": 0.5},
}


def learned(agent):
    return agent.learn(100)


def agent(name):
    return learned(getattr(search, name)(**LEARNING | STRATEGIES[name]))


for name, options in STRATEGIES.items():
    add(f"search.{name}", LEARNING | options, then=learned, work="time_limit")
    add_checkpoint(f"search.{name}", partial(agent, name), learned, env=cart_pole)
ARS = {"self": partial(agent, "ARS")}
add(
    "search.ARS.learn",
    ARS | {"steps": 9},
    large=lambda long: {"steps": 10**12 if long else 10**4},
    work="steps",
)
add("search.ARS.act", ARS | {"obs": OBS, "mask": np.array([True, True])})
add("search.ARS.evaluate", ARS | {"episodes": 2, "time_limit": 5, "seed": 1})
add("search.ARS.export", ARS, then=lambda policy: policy(OBS))


@cache
def policy():
    return agent("ES").export()


def acted(policy):
    return policy(numbers(9, 4)), policy.weights


POLICY = {"self": partial(policy)}
add("deep.Policy.__call__", POLICY | {"obs": numbers(3, 4), "mask": np.ones((3, 2), bool)})
add("deep.Policy.save", POLICY | {"path": "saved.npz"}, then=acted, fixed="path")
add("deep.Policy.load", {"path": CHECKPOINTS / "Policy.npz"}, then=acted, fixed="path")

ROLLOUTS = {"self": partial(search.Rollouts, "CartPole"), "mean": OBS, "scale": 2.0}
add("search.Rollouts", ROLLING, then=lambda made: made.score(numbers(2, made.size), seed=0))
add(
    "search.Rollouts.run score",
    ROLLOUTS | {"population": POPULATION, "episodes": 2, "seed": 0},
    large=lambda long: {
        "population": numbers(1000 if long else 9, 8),
        "episodes": 5000 if long else 50,
    },
)
add("search.Rollouts.act", ROLLOUTS | {"policy": POPULATION[0], "obs": OBS})


def bowl(x):
    return -abs(x - 1).max(axis=1), x.max(axis=1)


def optimized(reps):
    return reps.optimize(bowl, 2)


def reps():
    return optimized(search.REPS(**GAUSSIAN))


GAUSSIAN = {
    "mean": numbers(2),
    "spread": np.eye(2),
    "kl": 0.5,
    "samples": 8,
    "bound": 2.0,
    "seed": 0,
}
SAMPLES = {"returns": numbers(8), "costs": numbers(8, seed=1)}
add("search.reps_weights", SAMPLES | {"kl": 0.5, "bound": 0.0})
add("search.REPS", GAUSSIAN, then=search.REPS.ask)
add("search.REPS.ask", {"self": partial(reps)})
add("search.REPS.tell", {"self": partial(reps)} | SAMPLES)
add(
    "search.REPS.optimize",
    {"self": partial(reps), "objective": bowl, "iterations": 2},
    work="iterations",
)
add_checkpoint("search.REPS", partial(reps), optimized)


def network(planes):
    return planes[:, 0].reshape(-1, 9), planes[:, 1, 0, 0] / 2


def play(pile, move):
    pile[0] -= 1
    return 1.0, pile[0] <= 0


def mask(pile):
    return True, True


def searched(tree):
    return tree.run(30).visits


def uct():
    return search.UCT(noughts(), seed=0)


def puct():
    return search.PUCT(noughts(), network, games=2, leaves=2, noise=0.5, seed=0)


add("search.tic_tac_toe connect_four", {}, then=lambda game: game.play(game.start, 1))
add("search.Game", {"start": np.array([3]), "play": play, "mask": mask, "moves": 2}, compiles=True)
add("search.Game.mask observe chance", {"self": noughts, "state": BOARD})
add("search.Game.play", {"self": noughts, "state": BOARD, "move": 2})
TREE = {"game": noughts, "exploration": 2.0, "seed": 0}
add("search.UCT", TREE | {"rollout_depth": 3}, then=searched)
add(
    "search.PUCT",
    TREE
    | {
        "network": network,
        "games": 2,
        "leaves": 2,
        "untried": "parent",
        "noise": 0.5,
        "concentration": 0.5,
    },
    then=searched,
)
for kind, make in ("UCT", uct), ("PUCT", puct):
    add(
        f"search.{kind}.run",
        {"self": partial(make), "simulations": 200},
        large=lambda long: {"simulations": 10**7 if long else 300},
        stores="simulations",  # A move with no visit has the value NaN.
    )
add("search.PUCT.play", {"self": partial(puct), "move": np.array([1, 2])})
add("search.PUCT.reset", {"self": partial(puct), "state": BOARD, "where": np.array([True, False])})

ZERO = {"simulations": 3, "convolutions": ((2, 2, 1),), "channels": "first", "hidden": (4,)}
ZERO |= {"exploration": 2.0, "noise": 0.25, "temperature": 1.0, "train_every": 2, "reuse": 1.0}
ZERO |= {"batch_size": 4, "capacity": 16, "learning_rate": 2.0**-10, "time_limit": 4, "seed": 0}
ZERO |= {"opening": 0.5, "weight_decay": 0.125}


def alpha_zero():
    return search.AlphaZero(noughts(), **ZERO).learn(3)


def self_played(agent):
    return agent.learn(1), agent.network(noughts().observe(BOARD))


add("search.AlphaZero", {"game": noughts} | ZERO, then=self_played, work="simulations reuse")
add_checkpoint("search.AlphaZero", partial(alpha_zero), self_played, game=noughts)
add(
    "search.AlphaZero.learn",
    {"self": partial(alpha_zero), "games": 2},
    then=self_played,
    large=lambda long: {"games": 10**12 if long else 20},
    work="games",
)
add("search.AlphaZero.search", {"self": partial(alpha_zero), "games": 2, "seed": 0}, then=searched)
add(
    "search.GameNetwork.__call__",
    {"self": partial(lambda: alpha_zero().network), "observations": numbers(4, 2, 3, 3)},
)
