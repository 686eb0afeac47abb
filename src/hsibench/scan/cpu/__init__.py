"""The scan on the CPU, in Numba."""
