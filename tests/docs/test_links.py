from urllib.parse import unquote, urlsplit

import pytest

from tests.support.documentation import DOCS, ROOT, get_anchors, get_links


def find_broken_links(page):
    for link in get_links(page):
        parts = urlsplit(link)
        if parts.scheme or parts.netloc:
            continue
        target = page.parent / unquote(parts.path) if parts.path else page
        has_anchor = parts.fragment and target.suffix == ".md"
        if not target.exists() or (
            has_anchor and unquote(parts.fragment) not in get_anchors(target)
        ):
            yield link


@pytest.mark.parametrize(
    "page", [*sorted(ROOT.glob("*.md")), *sorted(DOCS.rglob("*.md"))], ids=lambda page: page.name
)
def test_every_relative_link_and_anchor_resolves(page):
    assert list(find_broken_links(page)) == []


def test_link_check_reports_missing_file_and_anchor(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The `run` loop's end\n\n```sh\n# comment\n```\n\n"
        "[a](#the-run-loops-end) [b](page.md#comment) ![c](gone.png) `[d](code.md)`\n"
    )
    assert list(find_broken_links(page)) == ["page.md#comment", "gone.png"]
