"""The total reward, at discount 1, and the gains that rest on it. Python decides, and C++ computes."""
