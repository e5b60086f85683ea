import math


class Xoshiro:
    """The learner's own generator, so that a reference makes the same draws."""

    def __init__(self, words):
        self.words = list(map(int, words))

    @classmethod
    def from_seed(cls, seed):
        words = []
        for i in range(1, 5):
            x = (seed + i * 0x9E3779B97F4A7C15) % 2**64
            x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
            x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
            words.append(x ^ x >> 31)
        return cls(words)

    def normals(self, count):
        found = []
        while len(found) < count:
            x, y = (self.integers(2**53) / 2**52 - 1 for _ in range(2))
            if 0 < (square := x * x + y * y) < 1:
                found += [z * math.sqrt(-2 * math.log(square) / square) for z in (x, y)]
        return found[:count]

    def integers(self, bound):
        def rotated(x, bits):
            return (x << bits | x >> (64 - bits)) % 2**64

        a, b, c, d = self.words
        self.words = a ^ d ^ b, b ^ c ^ a, (c ^ a ^ b << 17) % 2**64, rotated(d ^ b, 45)
        return (rotated((a + d) % 2**64, 23) + a) % 2**64 * bound >> 64
