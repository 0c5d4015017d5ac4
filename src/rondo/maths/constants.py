"""Constants that torch's code and the kernels share."""

import math

MASKED_LOGIT = -1e30  # Finite, so that a probability of 0 times its logarithm is 0.
LOG_STD_LIMIT = 20.0
HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)
BETA1, BETA2 = 0.9, 0.999  # Adam's decay rates.
