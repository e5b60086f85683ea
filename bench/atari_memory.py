"""The peak resident memory of a process whose prioritized buffer holds Atari-sized stacks.

python bench/atari_memory.py --capacity 1000000 --episode 100
"""

import argparse
import resource
import sys

import numpy as np

import fastrl


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--capacity", type=int, default=1_000_000)
    parser.add_argument("--episode", type=int, default=100, help="steps in each")
    parser.add_argument("--laps", type=float, default=1.25, help="above 1, steps are overwritten")
    parser.add_argument("--unpadded", action="store_true", help="a reset gives four new frames")
    options = parser.parse_args()

    length = options.episode
    screens = np.random.default_rng(0).integers(0, 256, (length + 4, 84, 84), np.uint8)
    if not options.unpadded:
        screens[:3] = screens[3]
    stacks = screens[np.arange(length + 1)[:, None] + np.arange(4)]
    buffer = fastrl.PrioritizedReplayBuffer(options.capacity, frame_stack=4)
    for step in range(int(options.laps * options.capacity)):
        t = step % length
        buffer.add(stacks[t], 0, 0.0, stacks[t + 1], False, t == length - 1)

    batch = buffer.sample(32)
    np.testing.assert_array_equal(batch.obs, stacks[batch.ids % length])
    np.testing.assert_array_equal(batch.next_obs, stacks[batch.ids % length + 1])
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    print(f"{len(buffer):,} steps: nbytes {buffer.nbytes / 1e9:.3f} GB, peak {peak / 1e9:.3f} GB")


if __name__ == "__main__":
    main()
