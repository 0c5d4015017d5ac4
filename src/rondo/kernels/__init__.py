"""Numba code for dense networks, whose cost in torch is nearly all call overhead.

The torch code is the reference, and every kernel is tested against it.
"""
