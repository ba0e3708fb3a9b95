"""A study's part of the report: its verdict, its finals, and every trial."""

import html
import textwrap
from typing import Any, Iterable, Iterator, List, Optional, Sequence, Tuple

from rl_estimator.config.search_space import Range, Values, in_words, stored_space
from rl_estimator.reporting import finals
from rl_estimator.reporting.charts import Dot, dots_as_svg
from rl_estimator.reporting.markup import figures, table
from rl_estimator.storage.study_folder import UNTUNED, Attempt, Rerun, Study, Trial
from rl_estimator.wording import as_text, number

_LONGEST_LABEL = 24


def study_section(name: str, study: Study) -> str:
    """Every text from the study passes through `html.escape`."""
    comparison, space = finals.comparison(study), stored_space(study.space)
    ended = sum(trial.state != "unfinished" for trial in study.trials)
    waiting = f"There is no verdict yet. {ended} of {study.total} trials have ended."
    verdict, *reasons = _escaped(comparison.sentences() if comparison else [waiting])
    winner = finals.winner(study)
    parts = [f"<h2>Study: {html.escape(name)}</h2>", f"<p><strong>{verdict}</strong> {' '.join(reasons)}</p>"]
    if winner is not None:
        parts += [
            "<h3>The test, on seeds that chose nothing</h3>",
            _by_seed(finals.testing_reruns(study, winner)),
        ]
    if study.reruns and finals.choosing_reruns(study):
        parts += ["<h3>The choice among the finalists</h3>", _by_seed(finals.choosing_reruns(study))]
    searched = ([html.escape(key), html.escape(in_words(values))] for key, values in space.items())
    return "\n".join(
        [
            *parts,
            "<h3>The search</h3>",
            table(["Setting", "Values"], searched),
            "<p>Each trial is one run on one seed, so the highest scores are partly luck. Blue dots are "
            "finished trials, and the orange one is untuned. A cross is a pruned trial, at the best that "
            "it had reached in training.</p>",
            figures(_pictures(study)),
            "<p></p>",
            table(["Trial", "Score", *_escaped(space), "Note"], _trial_rows(study)),
        ]
    )


def _escaped(texts: Iterable[str]) -> List[str]:
    return [html.escape(text) for text in texts]


def _name(trial: int) -> str:
    return "0 (untuned)" if trial == UNTUNED else str(trial)


def _outcome(attempt: Attempt) -> str:
    return attempt.state if attempt.score is None else number(attempt.score)


def _by_seed(reruns: Sequence[Rerun]) -> str:
    seeds, trials = dict.fromkeys(r.seed for r in reruns), dict.fromkeys(r.trial for r in reruns)
    rows = ([_name(trial), *(_outcome(r) for r in reruns if r.trial == trial)] for trial in trials)
    return table(["Trial", *(f"Seed {seed}" for seed in seeds)], rows)


def _trial_rows(study: Study) -> Iterator[List[str]]:
    """The best first."""
    ranked = sorted(enumerate(study.trials), key=lambda pair: (pair[1].score is None, -(pair[1].score or 0)))
    for index, trial in ranked:
        values = [as_text(trial.values[key]) if key in trial.values else "–" for key in study.space]
        yield [_name(index), _outcome(trial), *_escaped([*values, _note(trial)])]


def _note(trial: Trial) -> str:
    if trial.state == "pruned" and trial.curve:
        return f"At step {trial.curve[-1][0]:,}."
    return trial.failure or ("" if trial.learned else "No better than random.")


def _height(trial: Trial) -> Optional[float]:
    return trial.best_in_training if trial.state == "pruned" else trial.score


def _pictures(study: Study) -> Iterator[Tuple[str, bytes]]:
    heights = ((index, trial, _height(trial)) for index, trial in enumerate(study.trials))
    dots = [Dot(i, y, trial.state == "pruned", i == UNTUNED) for i, trial, y in heights if y is not None]
    if not dots:
        return
    yield "Score, by trial", dots_as_svg(dots)
    for key, values in stored_space(study.space).items():
        known = [(dot, study.trials[int(dot.x)].values) for dot in dots]
        yield f"Score, by {key}", _against(values, [(dot, used[key]) for dot, used in known if key in used])


def _against(values: Values, tried: Sequence[Tuple[Dot, Any]]) -> bytes:
    """The untuned value may lie outside the space."""
    if isinstance(values, Range):
        placed = [dot._replace(x=value) for dot, value in tried if isinstance(value, (int, float))]
        return dots_as_svg(placed, logarithmic=values.log and all(dot.x > 0 for dot in placed))
    choices = [value for _, value in tried if value not in values] + values
    labels = [textwrap.fill(as_text(choice)[:_LONGEST_LABEL], _LONGEST_LABEL // 2) for choice in choices]
    return dots_as_svg([dot._replace(x=choices.index(value)) for dot, value in tried], labels)
