"""What the fork server loads before it forks."""

import gc

import rondo.algorithms
import rondo.distributed.learner_group
import rondo.sampling.fault_tolerant  # noqa: F401
from rondo.experience.writer import TableWriter

TableWriter()  # The first call of a kernel loads most of Numba.
gc.freeze()
