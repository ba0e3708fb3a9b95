"""Small logs whose best policy and true values are known."""

import csv

import numpy as np

from tests.support import TINY

OFFERS = {"north": "coat", "south": "hat", "west": "boots"}


def write(path, header, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def offers(path, count=900):
    """One step a row. Offers were drawn evenly, and the one that suits the region pays 10 more."""
    random = np.random.default_rng(0)
    rows = [
        [region, random.uniform(18, 80), offer, 10 * (OFFERS[region] == offer) + random.normal(), 1 / 3]
        for region, offer in zip(random.choice([*OFFERS], count), random.choice([*OFFERS.values()], count))
    ]
    write(path, ["region", "age", "offer", "reward", "chance"], rows)
    return {"data": {"files": [path], "observation": ["region", "age"], "action": ["offer"]}}


def steering(path, choose, episodes=60, length=10):
    """A push moves the place, which stays within ±2. A step costs the new place's distance from 0."""
    random, rows = np.random.default_rng(1), []
    for episode in range(episodes):
        place = random.uniform(-2, 2)
        for _ in range(length + 1):
            push = choose(place, random)
            after = np.clip(place + push, -2, 2)
            rows.append([episode, place, push, -abs(after)])
            place = after
    write(path, ["episode", "place", "push", "reward"], rows)
    return {"data": {"files": [path], "observation": ["place"], "action": ["push"]}}


def falls(path, lengths, terminated=True):
    """Episodes of these lengths, with rewards in every step."""
    random = np.random.default_rng(2)
    rows = [
        [episode, *random.uniform(-1, 1, 3), terminated and age == length - 1]
        for episode, length in enumerate(lengths)
        for age in range(length)
    ]
    write(path, ["episode", "place", "push", "reward", "fell"], rows)
    return {"data": {"files": [path], "observation": ["place"], "action": ["push"], "terminated": "fell"}}


def at_random(place, random):
    return random.uniform(-1, 1)


def by_whole_steps(place, random):
    return random.integers(-1, 2)


def brief(log, **more):
    """A few rounds of a very small network."""
    settings = {key: value for key, value in TINY.items() if key.startswith("network.")}
    steps = {"data.updates": 12, "train.updates": 2, "train.batch_size": 8, "train.log_every_steps": 4}
    return {**log, **settings, **steps, "train.xla": False, **more}
