"""Markdown parsing for the tests that compare the manual with the code."""

import re
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"


def parse_markdown(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def get_anchors(page):
    """Return the GitHub heading anchors of `page`. A duplicate heading gets a numeric suffix."""
    slugs, tokens = [], parse_markdown(page)
    for opening, heading in pairwise(tokens):
        if opening.type == "heading_open":
            text = "".join(child.content for child in heading.children)
            slugs.append(re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-"))
    duplicate_counts = (slugs[:index].count(name) for index, name in enumerate(slugs))
    return {f"{name}-{n}" if n else name for name, n in zip(slugs, duplicate_counts, strict=True)}


def get_links(page):
    inline = (child for token in parse_markdown(page) for child in token.children or ())
    return [target for child in inline if (target := child.attrGet("href") or child.attrGet("src"))]


def read_section(page, heading):
    """Return the text of `page` between `heading` and the next heading of any level."""
    text = (DOCS / page).read_text()
    pattern = rf"^#+ {re.escape(heading)}\n(.*?)(?=\n\n#+ |\Z)"
    return re.search(pattern, text, re.MULTILINE | re.DOTALL)[1]


def extract_code_spans(cell):
    return re.findall(r"`([^`]+)`", cell)


def read_table(page, heading):
    """Map each code span in column 1 of the first table under `heading` to the other cells."""
    lines = re.search(r"(^\|.*\n?)+", read_section(page, heading), re.MULTILINE)[0].splitlines()
    rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines[2:])
    return {name: cells for first, *cells in rows for name in extract_code_spans(first)}
