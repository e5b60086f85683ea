"""The total reward, at discount 1. Its solvers are Python, over C++ kernels that decide nothing."""
