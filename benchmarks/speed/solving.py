"""Seconds from the start of the process to a task's aim: we on our defaults, a peer on its best recipe."""

from typing import Any, Dict, Optional, Sequence

from benchmarks.speed import zoo
from benchmarks.speed.timing import our_command, peer_command, time_to_solved
from benchmarks.suite.tasks import TASKS

MOST_SECONDS = 150

Figures = Dict[str, Any]


def ours(name: str, cores: Sequence[int], seed: int) -> Figures:
    task = TASKS[name]
    settings = {f"env.{key}": value for key, value in task.env.items()}
    command = our_command({**settings, "train.env_steps": task.env_steps, "seed": seed})
    return time_to_solved(command, cores, task.aim, MOST_SECONDS)


class Peer:
    """Its recipes race on the first seed, and the winner runs the others. A known `winner` runs all."""

    def __init__(
        self, name: str, side: str, python: str, cores: Sequence[int], winner: Optional[str]
    ) -> None:
        self._name, self._side, self._python, self._cores = name, side, python, cores
        self._winner = winner

    def __call__(self, seed: int) -> Figures:
        if self._winner:
            return self._run(self._winner, seed, MOST_SECONDS)
        runs, limit = [], MOST_SECONDS
        for recipe in zoo.TASKS[self._name].recipes:
            runs.append(self._run(recipe, seed, limit))
            limit = runs[-1]["seconds"] if runs[-1]["solved"] else limit
        solved = [run for run in runs if run["solved"]]
        best = solved[-1] if solved else max(runs, key=lambda run: run["return_mean"] or -float("inf"))
        self._winner = best["recipe"]
        return best

    def _run(self, recipe: str, seed: int, limit: float) -> Figures:
        job = {"task": self._name, "recipe": recipe, "side": self._side, "seed": seed}
        command = peer_command(self._python, job, "solving_peer")
        return {"recipe": recipe, **time_to_solved(command, self._cores, TASKS[self._name].aim, limit)}
