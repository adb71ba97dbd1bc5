"""Every link in the manual leads somewhere, and the index leads to every page."""

import re
from collections import Counter
from functools import cache
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from tests.support import REPOSITORY

DOCS = REPOSITORY / "docs"
PAGES = [*(REPOSITORY / name for name in ("README.md", "CONTRIBUTING.md", "CHANGELOG.md")), *sorted(DOCS.rglob("*.md"))]
SHIPPED = ("dra_driver", "native", "charts", "examples", "scripts", "image", "api")
TEXT_SUFFIXES = {".py", ".c", ".h", ".sh", ".yaml", ".json", ".tpl", ".txt"}


@cache
def tokens_of(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def links_in(page):
    inline = (child for token in tokens_of(page) for child in token.children or ())
    targets = (token.attrGet("href") or token.attrGet("src") for token in inline)
    return [target for target in targets if target and not urlsplit(target).scheme]


def anchors_in(page):
    """As GitHub makes them: no punctuation, hyphens for spaces, and a number after a heading that recurs."""
    tokens = tokens_of(page)
    seen = Counter()
    for heading in (tokens[index + 1] for index, token in enumerate(tokens) if token.type == "heading_open"):
        title = "".join(child.content for child in heading.children)
        anchor = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
        yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
        seen[anchor] += 1


def file_of(link, page):
    path = unquote(urlsplit(link).path)
    return (page.parent / path).resolve() if path else page


def resolves(link, page):
    target = file_of(link, page)
    if anchor := urlsplit(link).fragment:
        return target.is_file() and anchor in anchors_in(target)
    return target.exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_each_link_resolves(page):
    assert [link for link in links_in(page) if not resolves(link, page)] == []


def test_each_page_that_the_product_names_exists():
    files = (path for name in SHIPPED for path in (REPOSITORY / name).rglob("*") if path.suffix in TEXT_SUFFIXES)
    named = [
        (str(path.relative_to(REPOSITORY)), link)
        for path in files
        for link in re.findall(r"(?<![\w/])docs/[\w/-]+\.md(?:#[\w-]+)?", path.read_text())
    ]
    assert named
    assert [(path, link) for path, link in named if not resolves(link, REPOSITORY / "README.md")] == []


def test_the_index_lists_every_page():
    index = DOCS / "README.md"
    listed = {file_of(link, index) for link in links_in(index)}
    assert set(DOCS.rglob("*.md")) - listed == {index}


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The `--apply` flag's use\n\n# Twice\n\n# Twice\n\n```sh\n# comment\n[code](gone.md)\n```\n\n"
        "[a](#the---apply-flags-use) [b](page.md#twice-1) [c](https://example.com/gone) [d](#comment)\n\n"
        "| Table |\n|-|\n| [e](gone.md) ![f](gone.svg) [g](page.md#twice-2) |\n"
    )
    broken = [link for link in links_in(page) if not resolves(link, page)]
    assert broken == ["#comment", "gone.md", "gone.svg", "page.md#twice-2"]


def test_the_architecture_names_only_source_that_exists():
    page = (REPOSITORY / "docs/concepts/architecture.md").read_text()
    paths = re.findall(r"`((?:cli|controller|gpu|kube|model|node|planning|system|views)/[\w/.]*)`", page)
    assert len(paths) > 20
    assert [path for path in paths if not (REPOSITORY / "dra_driver" / path).exists()] == []
