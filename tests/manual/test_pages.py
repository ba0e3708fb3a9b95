"""The manual's links lead somewhere, and its generated parts are up to date."""

import re
import runpy

import pytest

import rl_estimator as rle
from benchmarks import publish
from tests.manual.pages import CHANGELOG, DOCS, MANUAL, README, prose
from tests.support import ROOT
from tests.test_layout import LAYERS, PACKAGE


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    text = re.sub(r"`[^`]*`", "", prose(page))
    return [link for link in re.findall(r'(?:\]\(|\bsrc=")([^)"]+)', text) if "://" not in link]


@pytest.mark.parametrize("page", [README, CHANGELOG, *MANUAL], ids=lambda page: page.name)
def test_relative_links_resolve(page):
    broken = []
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def test_the_index_lists_every_page():
    index = DOCS / "README.md"
    listed = {(DOCS / link).resolve() for link in links(index) if "#" not in link}
    assert listed == {CHANGELOG, *MANUAL} - {index}


def test_the_pages_that_the_source_names_exist():
    sources = [path.read_text("utf-8") for path in (ROOT / "rl_estimator").rglob("*.py")]
    named = set(re.findall(r"docs/[\w/-]+\.md", "".join(sources)))
    assert named and not [name for name in named if not (ROOT / name).exists()]


def test_the_modules_that_the_development_page_names_exist():
    named = re.findall(r"`([\w/]+(?:\.py|/))`", prose(DOCS / "development.md"))
    missing = [path for path in named if not ((ROOT / path).exists() or (PACKAGE / path).exists())]
    assert named and not missing


def test_the_architectures_layers_are_those_that_are_held():
    section = prose(DOCS / "development.md").partition("## Layers")[2].partition("\n## ")[0]
    layers = re.findall(r"^\| `([\w/]+?)(?:\.py|/)` \|", section, re.MULTILINE)
    assert [layer.replace("/", ".") for layer in layers] == LAYERS


def test_the_references_are_those_of_the_source():
    tool = runpy.run_path(str(ROOT / "tools" / "write_references.py"))
    for page, text in tool["pages"]().items():
        assert page.read_text("utf-8") == text, "Run tools/write_references.py."
    generated = prose(DOCS / "reference" / "api.md").partition(tool["MARK"])[2]
    headings = re.findall(r"^## (.+)", generated, re.MULTILINE)
    assert sorted(headings) == rle.__all__
    assert all(f"| `{key}` |" in prose(DOCS / "reference" / "config.md") for key in rle.Config().flat())


def test_the_published_tables_are_those_of_the_result_files():
    for page, text in publish.pages().items():
        assert page.read_text() == text, "Run `python -m benchmarks.publish`."
