"""Play Connect Four in the terminal, against AlphaZero after some minutes of self-play."""

import argparse
import pathlib

from fastrl.search import AlphaZero, connect_four

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--games", type=int, default=8000, help="of self-play, in all")
parser.add_argument("--checkpoint", type=pathlib.Path, default="connect_four.npz")
parser.add_argument("--simulations", type=int, default=800, help="for each of its moves")
parser.add_argument("--second", action="store_true", help="let it move first")
options = parser.parse_args()

game, path = connect_four(), options.checkpoint
agent = AlphaZero.load(path, game) if path.exists() else AlphaZero(game)
if agent.games < options.games:
    more = options.games - agent.games
    agent.learn(more, callback=lambda agent: agent.save(path), every=256, progress=True)


def show(state, your_turn):
    movers, others = game.observe(state)
    yours, its = (movers, others) if your_turn else (others, movers)
    for row in (yours + 2 * its).astype(int)[::-1]:
        print(*(".XO"[stone] for stone in row))
    print(*range(1, game.moves + 1))


def ask(state):
    columns = [str(column + 1) for column in game.mask(state).nonzero()[0]]
    try:
        while (answer := input("Your column, as X: ").strip()) not in columns:
            print("Choose from", *columns)
    except EOFError:
        raise SystemExit("\nYou resign.") from None
    return int(answer) - 1


search, your_turn, over = agent.search(), not options.second, False
while not over:
    if your_turn:
        show(search.state, your_turn)
        move = ask(search.state)
    else:
        analysis = search.run(options.simulations)
        move = analysis.move
        print(f"It plays {move + 1}, and rates its position {analysis.value:+.2f}.")
    reward, over = search.play(move)
    your_turn = not your_turn

show(search.state, your_turn)
print("A draw." if not reward else "It wins." if your_turn else "You win.")
