"""Numba code for inner loops, whose cost in torch or NumPy is nearly all call overhead.

For networks and losses the torch code is the reference, and the kernels are tested against it.
"""
