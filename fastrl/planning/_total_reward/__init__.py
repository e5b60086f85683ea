"""The total reward at discount 1, and gains, which rest on it. Python decides; C++ computes."""
