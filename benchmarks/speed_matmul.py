"""Prints one core's best float32 matrix-multiply rate, in GFLOP/s. Runs in the peers' environment."""

import timeit

import torch

torch.set_num_threads(1)
rates = []
for size in (256, 512, 1024):
    left, right = torch.rand(size, size), torch.rand(size, size)
    # PyTorch and NumPy bring different BLAS libraries, and either may suit the processor better.
    for a, b in ((left, right), (left.numpy(), right.numpy())):
        seconds = min(timeit.repeat(lambda a=a, b=b: a @ b, number=1, repeat=20))
        rates.append(2 * size**3 / seconds / 1e9)
print(max(rates))
