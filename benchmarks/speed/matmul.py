"""Prints one core's best float32 matrix-multiply rate, in GFLOP/s. Runs in the peers' environment.

NumPy, PyTorch and JAX each bring their own kernels, and any of them may suit the processor best.
"""

import timeit
from functools import partial

import jax
import numpy as np
import torch

torch.set_num_threads(1)
jax_matmul = jax.jit(jax.numpy.matmul)
LIBRARIES = [
    (np.asarray, np.matmul),
    (torch.from_numpy, torch.matmul),
    (jax.numpy.asarray, lambda left, right: jax_matmul(left, right).block_until_ready()),
]

rates = []
for size in (256, 512, 1024):
    matrices = np.random.default_rng(0).random((2, size, size), dtype=np.float32)
    for convert, multiply in LIBRARIES:
        seconds = min(timeit.repeat(partial(multiply, *map(convert, matrices)), number=1, repeat=20))
        rates.append(2 * size**3 / seconds / 1e9)
print(max(rates))
