import json
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

import rl_estimator as rle
from rl_estimator.run_spec import RunSpec
from rl_estimator.runs.reports.curves import Curve, combine, thinned
from rl_estimator.runs.reports.report import write_report
from rl_estimator.runs.reports.statistics import across_seeds, interquartile_interval, interquartile_mean
from rl_estimator.runs.seeds_folder import SeedsFolder, Shared
from rl_estimator.specs import DiscreteActions, EnvSpec, Input
from rl_estimator.storage.metrics_file import MetricsReader
from rl_estimator.storage.run_folder import RunFolder
from tests.support import ROOT

SPEC = EnvSpec((Input("observation", "box", (3,), "float32"),), DiscreteActions((2,), (0,)))


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.rows, self.captions = set(), [], [], []
        self._into = None
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]
        if tag == "tr":
            self.rows.append([])
        if tag in ("td", "th", "figcaption"):
            self._into = self.captions if tag == "figcaption" else self.rows[-1]
            self._into.append("")

    def handle_endtag(self, tag):
        if tag in ("td", "th", "figcaption"):
            self._into = None

    def handle_data(self, text):
        if self._into:
            self._into[-1] += text

    def row(self, first):
        return [row[1:] for row in self.rows if row[0] == first]


def line(kind, env_steps, **values):
    record = {"kind": kind, "env_steps": env_steps, "wall_seconds": env_steps / 100, "format_version": 1}
    return json.dumps({**record, **values}) + "\n"


def make_run(folder, returns, settings=None):
    """An evaluation every 100 steps, of 300."""
    folder.mkdir(parents=True)
    config = rle.load_config(None, {"train.env_steps": 300, **(settings or {})})
    RunFolder(folder).write(config, RunSpec(config, SPEC, None).identity())
    lines = [line("eval", 100 * (n + 1), return_mean=value) for n, value in enumerate(returns)]
    (folder / "metrics.jsonl").write_text("".join(lines))
    return folder


@pytest.mark.parametrize(
    "values, expected", [([7], 7), ([1, 2, 9], 4), ([100, 2, 4, -50], 3), ([0, 1, 2, 3, 4, 11, 50, 1000], 5)]
)
def test_interquartile_mean(values, expected):
    assert interquartile_mean(values) == expected


def test_the_interval_of_the_interquartile_mean_by_hand():
    """Winsorised, these are 1, 1, 2, 3, 3: squares of 4 about their mean, and t for 2 degrees is 4.303."""
    half = 4.303 * (4 / (3 * 2)) ** 0.5
    assert interquartile_interval([0.0, 1, 2, 3, 10]) == pytest.approx((2 - half, 2 + half), abs=1e-3)


@pytest.mark.parametrize("seeds", [2, 3, 5, 10])
def test_that_interval_holds_the_truth_nineteen_times_in_twenty(seeds):
    low, high = interquartile_interval(np.random.default_rng(0).normal(size=(seeds, 4000)))
    assert 0.93 < np.mean((low < 0) & (0 < high)) < 0.97


def test_the_aggregate_takes_each_seed_as_one_sample():
    results = [
        {
            "seed": seed,
            "env_steps": 10 * seed,
            "episodes": 5,
            "return_mean": value,
            "length_mean": 1,
            "loss": 2,
        }
        for seed, value in enumerate([0, 10, 20, 90])
    ]
    together = across_seeds(results)
    assert (together["return_iqm"], together["return_mean"], together["episodes"]) == (15, 30, 20)
    assert together["return_ci95"] == pytest.approx([30 - 64.96, 30 + 64.96], abs=0.01)


def test_curves_are_combined_only_where_all_of_them_reach():
    band = combine(
        [Curve(np.array([0, 10, 20]), np.array([0, 10, 20])), Curve(np.array([5, 15]), np.array([1, 3]))]
    )
    assert (band.x.tolist(), band.middle.tolist()) == ([5, 10, 15], [3, 6, 9])
    assert band.high - band.middle == pytest.approx(12.706 * np.array([2, 4, 6]), rel=1e-4)


def test_a_long_curve_is_averaged_not_sampled():
    curve = thinned(Curve(np.arange(400.0), np.tile([0.0, 2.0], 200)))
    assert curve.x[:2].tolist() == [0.5, 2.5] and curve.y.tolist() == [1] * 200


@pytest.mark.long
def test_a_real_run_gets_every_part_and_needs_no_tensorflow(cartpole_run, tmp_path):
    program = (
        "import sys; from rl_estimator.cli.main import main; main(sys.argv[1:])\n"
        "assert 'tensorflow' not in sys.modules"
    )
    out = tmp_path / "new" / "report.html"
    arguments = [sys.executable, "-c", program, "report", str(cartpole_run), f"--out={out}"]
    done = subprocess.run(arguments, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, f"{out}\n"), done.stderr
    page = Page(out)
    for title in ("Evaluation return", "by wall time", "Loss", "Predicted value", "Exploration"):
        assert any(title in caption for caption in page.captions)
    assert len(page.sources) == len(page.captions) and all(s.startswith("data:image/") for s in page.sources)
    summary, *_, shares = page.row(cartpole_run.name)
    assert summary[:2] == ["1", "160"]
    assert sum(int(share.rstrip("%")) for share in shares) == pytest.approx(100, abs=4)


def test_live_seeds_are_compared_at_the_last_step_that_all_have_reached(tmp_path):
    for seed, returns in enumerate([[1, 0, 900], [1, 10], [1, 20, 900], [1, 90, 900]]):
        make_run(tmp_path / "many" / f"seed_{seed}", returns, {"seed": seed})
    SeedsFolder(tmp_path / "many").write(Shared([0, 1, 2, 3, 4]))
    with open(tmp_path / "many" / "seed_1" / "metrics.jsonl", "a") as log:
        log.write(line("eval", 300, return_mean=900)[:-9])
    make_run(tmp_path / "silent", [], {"agent.discount": 0.5})
    page = Page(write_report([tmp_path / "many", tmp_path / "silent"], tmp_path / "report.html"))
    seeds, steps, _, score, _, source = page.row("many")[0]
    assert (seeds, steps) == ("4 (and 1 not begun)", "200 to 300 of 300 (unfinished)")
    assert (score, source) == ("15", "evaluation at step 200")
    assert page.row("silent")[0][3] == "–"
    assert page.row("agent.discount") == [["0.99", "0.5"]] and page.row("seed") == [["0, 1, 2, 3", "0"]]
    assert page.row("train.env_steps") == [["300"]]


def test_seeds_that_are_another_experiment_are_reported_apart(tmp_path):
    for seed, (score, rate) in enumerate([(10, 0.1), (20, 0.1), (900, 0.2)]):
        make_run(tmp_path / "many" / f"seed_{seed}", [score], {"seed": seed, "agent.learning_rate": rate})
    SeedsFolder(tmp_path / "many").write(Shared([0, 1, 2]))
    page = Page(write_report([tmp_path / "many"], tmp_path / "report.html"))
    assert [page.row(f"many: {seeds}")[0][3] for seeds in ("seed_0, seed_1", "seed_2")] == ["15", "900"]


def test_names_and_values_stay_text(tmp_path):
    name, value = '_<script>$^$ & "学"', "</td><iframe src=x>"
    folders = [
        make_run(tmp_path / name, [1], {"env.id": value, "env.kwargs": {"a": "<b>"}}),
        make_run(tmp_path / "plain", [float("nan"), 2], {"env.kwargs": {"a": "<b>"}}),
    ]
    page = Page(write_report(folders, tmp_path / "report.html"))
    assert not page.tags & {"script", "iframe", "b"}
    assert page.row(name) and page.row("env.id") == [[value, "null"]]
    assert page.row("env.kwargs") == [['{"a": "<b>"}']]
    with Image.open(write_report(folders, tmp_path / "curve.png")) as picture:
        colours = {colour for _, colour in picture.convert("RGB").getcolors(10**6)}
    assert {(0x00, 0x72, 0xB2), (0xD5, 0x5E, 0x00)} <= colours


def test_runs_of_one_name_are_told_apart(tmp_path):
    folders = [make_run(tmp_path / side / "run", []) for side in "ab"]
    page = Page(write_report(folders, tmp_path / "report.html"))
    assert page.row("a/run") and page.row("b/run")


@pytest.mark.parametrize(
    "folder, out, message",
    [
        ("misspelt", "a.html", "misspelt holds no run"),
        ("run", "a.yaml", "an .html"),
        ("run", "a.png", "no curve"),
    ],
)
def test_refusals_write_nothing(command, tmp_path, folder, out, message):
    make_run(tmp_path / "run", [])
    assert message in command("report", tmp_path / folder, f"--out={tmp_path / out}").error
    assert not (tmp_path / out).exists()


def test_the_reader_gives_whole_lines_once_and_starts_again_after_a_cut(tmp_path):
    log, reader = tmp_path / "metrics.jsonl", MetricsReader(tmp_path)
    one, two = line("train", 1), line("train", 2)
    seen = [reader.read_new()]
    for text in (one + two[:10], one + two + "edited\n", one):
        log.write_text(text)
        seen.append([record["env_steps"] for record in reader.read_new()])
    assert seen == [[], [1], [2], [1]]
    log.write_text(line("train", 2, format_version=2))
    with pytest.raises(rle.UserError, match="format version 2"):
        MetricsReader(tmp_path).read_new()


def test_the_best_checkpoint_stands_beside_the_baseline_and_its_limits(tmp_path):
    settings = {"env.info_metrics": {"<b>": "sum"}, "train.limits": {"<b>": 3}}
    run = make_run(tmp_path / "run", [], settings)
    checked = {"info/<b>": 2.5, "limit/<b>": 2, "limit/<b>_ci95": [1.5, 2.5], "limits": "met"}
    lines = [
        line("eval", 100, return_mean=7, baseline_return_mean=6, best_env_steps=100, **checked),
        line("eval", 200, return_mean=9, baseline_return_mean=6, best_env_steps=100, limits="broken"),
    ]
    (run / "metrics.jsonl").write_text("".join(lines))
    page = Page(write_report([run], tmp_path / "report.html"))
    met = "<b> averages 2 (95% interval 1.5 to 2.5) against a limit of 3"
    assert ["0", "100", "7", "6", "2.5", met] in page.row("run") and "b" not in page.tags
