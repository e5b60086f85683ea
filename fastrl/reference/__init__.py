"""The textbook form of each kernel in NumPy: the tests' oracle and the benchmarks' baseline."""
