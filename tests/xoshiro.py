class Xoshiro:
    """The learner's own generator, so that a reference makes the same draws."""

    def __init__(self, words):
        self.words = words.tolist()

    def integers(self, bound):
        def rotated(x, bits):
            return (x << bits | x >> (64 - bits)) % 2**64

        a, b, c, d = self.words
        self.words = a ^ d ^ b, b ^ c ^ a, (c ^ a ^ b << 17) % 2**64, rotated(d ^ b, 45)
        return (rotated((a + d) % 2**64, 23) + a) % 2**64 * bound >> 64
