from types import SimpleNamespace

import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image, ImageSequence

import rl_estimator as rle
from rl_estimator.runs.reports.video import filming
from tests.cli.environments import NameTheBit, named
from tests.support import tiny

BRIGHTNESS = [20 * age for age in range(9)]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    run = rle.Experiment(tiny(named("Fading"), "dqn"), tmp_path_factory.mktemp("fading"))
    run.train()
    return run


def showing(frame, rate=10):
    return SimpleNamespace(render=lambda: frame, frames_per_second=rate)


def read_gif(path):
    with Image.open(path) as gif:
        return [(np.array(f.convert("RGB")), f.info["duration"]) for f in ImageSequence.Iterator(gif)]


@pytest.mark.long
def test_a_gif_holds_the_first_episode_and_changes_no_score(run, tmp_path):
    assert run.evaluate(3, video=tmp_path / "a.gif") == run.evaluate(3)
    frames = read_gif(tmp_path / "a.gif")
    assert [(frame.mean(), duration) for frame, duration in frames] == [(value, 100) for value in BRIGHTNESS]


@pytest.mark.long
def test_an_mp4_holds_every_frame(run, tmp_path):
    run.evaluate(2, video=tmp_path / "a.MP4")
    facts, *frames = imageio_ffmpeg.read_frames(str(tmp_path / "a.MP4"))
    assert (facts["size"], facts["fps"]) == ((202, 162), 10)
    assert [np.frombuffer(frame, np.uint8).mean() for frame in frames] == pytest.approx(BRIGHTNESS, abs=3)


def test_a_large_fast_gif_is_made_smaller_and_keeps_its_pace(tmp_path):
    with filming(tmp_path / "a.gif") as take:
        for value in BRIGHTNESS[:6]:
            take(showing(np.full((400, 600, 3), value, np.uint8), rate=50))
    found = [(frame.shape, frame.mean(), duration) for frame, duration in read_gif(tmp_path / "a.gif")]
    assert found == [((200, 300, 3), value, 40) for value in (0, 40, 80)]


def test_a_small_grey_grid_of_fractions_is_enlarged(tmp_path):
    with filming(tmp_path / "a.gif") as take:
        take(showing(np.eye(2)))
    frame = read_gif(tmp_path / "a.gif")[0][0]
    np.testing.assert_array_equal(frame[..., 0], 255 * np.kron(np.eye(2), np.ones((80, 80))))


@pytest.mark.parametrize("name", ["a.gif", "a.mp4"])
def test_a_failure_leaves_the_earlier_film(tmp_path, name):
    (tmp_path / name).write_text("earlier")
    with pytest.raises(rle.UserError, match="RGB array"), filming(tmp_path / name) as take:
        take(showing(np.zeros((8, 8, 3))))
        take(showing(None))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_refusals(run, tmp_path):
    with pytest.raises(rle.UserError, match=r"\.gif or \.mp4"):
        run.evaluate(1, video=tmp_path / "a.avi")
    with pytest.raises(rle.UserError, match="did not render"):
        rle.Experiment(None, run.model_dir, env_fn=NameTheBit).evaluate(1, video=tmp_path / "a.gif")
    assert not list(tmp_path.iterdir())
