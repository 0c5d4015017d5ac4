"""The fast back end: networks of standard layers, traced into programs for Numba kernels.

Torch is the reference, and the kernels are tested against it. `gate.py` decides what runs here.
"""
