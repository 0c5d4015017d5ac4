"""The fast back end: built-in dense networks on flat buffers, computed by Numba kernels.

Torch is the reference, and the kernels are tested against it. `gate.py` decides what runs here.
"""
