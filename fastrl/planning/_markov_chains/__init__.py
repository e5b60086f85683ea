"""What following a fixed policy gives: its Markov chain, and simulated steps."""
