"""Layers in NumPy, over weights by name."""

import numpy as np


def dense(weights, name, x):
    return x @ weights[f"{name}/kernel"] + weights.get(f"{name}/bias", 0)


def layer_norm(weights, name, x):
    return (x - x.mean()) / np.sqrt(x.var() + 1e-5) * weights[f"{name}/gain"] + weights[f"{name}/offset"]
