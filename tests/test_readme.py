"""Follows the README and the contributor's page to the letter, and checks the manual's links."""

import importlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import urllib.request

import pytest

from tests.experiments.conftest import command  # noqa: F401
from tests.experiments.waiting import tiny_flags
from tests.support import ROOT, script_command

README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(page, language):
    return [code for kind, code in FENCED.findall(page.read_text(encoding="utf-8")) if kind == language]


def prose(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    text = re.sub(r"`[^`]*`", "", prose(page))
    return [link for link in re.findall(r'(?:\]\(|\bsrc=")([^)"]+)', text) if "://" not in link]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    broken = []
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in PAGES[1:]} <= set(links(README))


def test_the_published_tables_are_those_of_the_result_files(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    for page, text in importlib.import_module("publish").pages().items():
        assert page.read_text() == text, "Run benchmarks/publish.py."


def test_the_readmes_make_targets_exist():
    for line in blocks(README, "sh")[0].splitlines():
        program, *targets = shlex.split(line, comments=True)
        assert program == "make"
        assert subprocess.run(["make", "--dry-run", *targets], cwd=ROOT, capture_output=True).returncode == 0


def test_the_readmes_environment_is_learned_exported_served_and_loaded(
    command,  # noqa: F811
    tmp_path,
    monkeypatch,
    capsys,
):
    environment, snippet = blocks(README, "python")
    _, commands = blocks(README, "sh")
    (tmp_path / re.search(r"save this as `(.+?)`", prose(README))[1]).write_text(environment)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(line):
        program, *arguments = shlex.split(line, comments=True)
        done = command(*arguments)
        assert (program, done.error) == ("rl-estimator", None)
        return done

    train, evaluate, export = commands.splitlines()
    assert "Trained for" in run(train).out
    assert "return 1 (" in run(evaluate).out
    run(export)
    assert "already at step" in run(train).err

    exec(snippet, {})
    assert capsys.readouterr().out == re.search(r"print\(.*# (\w+)", snippet)[1] + "\n"

    serve = shlex.split(re.search(r"`rl-estimator (serve .+?)`", prose(README))[1])
    # The default port may be taken.
    with subprocess.Popen(script_command(*serve, "--port=0"), stdout=subprocess.PIPE, text=True) as server:
        try:
            url = f"{server.stdout.readline().strip()}:predict"
            without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with without_proxy.open(url, b'{"instances": [3]}', timeout=60) as reply:
                assert json.load(reply)["predictions"][0]["action"] == 1
        finally:
            server.terminate()
    assert server.returncode == 0


def test_the_python_pages_program_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(blocks(ROOT / "docs" / "python.md", "python")[0], names)
    assert names["policy"].description["config"]["seed"] == 1


def test_the_contributors_head_takes_one_file_and_one_line(tmp_path):
    head, registration = blocks(ROOT / "docs" / "contributing.md", "python")
    algo, module = re.match(r'"(\w+)": Algorithm\("(\w+):', registration).groups()
    package = tmp_path / "rl_estimator"
    shutil.copytree(ROOT / "rl_estimator", package)
    (package / "heads" / f"{module}.py").write_text(head)
    table = package / "config" / "algorithms.py"
    table.write_text(table.read_text().replace("ALGORITHMS = {\n", f"ALGORITHMS = {{\n    {registration}"))
    (tmp_path / "my_env.py").write_text(blocks(README, "python")[0])

    program = (
        "import sys; from rl_estimator.cli.main import main\n"
        "main(['train', '--model_dir=run', *sys.argv[1:]])\n"
        "main(['export', '--model_dir=run', '--export_dir=exports'])\n"
        "main(['evaluate', '--model_dir=run', '--episodes=10', '--json'])"
    )
    settings = {"train.env_steps": 2000, "train.updates": 16, "train.batch_size": 32, "network.hidden": [32]}
    flags = [f"--algo={algo}", *tiny_flags("my_env:Corridor", {**settings, "agent.discount": 0.9})]
    done = subprocess.run(
        [sys.executable, "-c", program, *flags],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1])["return_mean"] == 1
