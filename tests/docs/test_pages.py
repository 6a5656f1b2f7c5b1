import re

import pytest

from docs.make_reference import render_reference
from nodelore.cli import app
from tests.docs.pages import PAGES, ROOT, read_blocks

parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def read_prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@parametrize_pages
def test_links_lead_to_files_and_headings(page):
    for file, anchor in re.findall(r"\]\((?!\w+:)([\w./-]*)(?:#([\w-]+))?\)", read_prose(page)):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in list_anchors(target)


@parametrize_pages
def test_no_example_escapes_being_run_without_a_reason(page):
    for block in read_blocks(page):
        if block.language not in ("sh", "python", "yaml"):
            assert block.language in ("", "text", "toml"), "Write examples as sh, python or yaml."
            assert not re.search(r"^(\$ )?(nodelore|python|make|prefect|import) ", block.code, re.MULTILINE)
        elif block.mark.startswith("run by "):
            assert f'"docs/{page.name}", "{block.language}"' in (ROOT / block.mark.split()[-1]).read_text()
        else:
            assert re.fullmatch(r"(not run: .+)?", block.mark)


@parametrize_pages
def test_commands_in_the_text_exist(page):
    assert set(re.findall(r"`nodelore ([a-z]+)", read_prose(page))) <= set(app)


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in read_prose(PAGES[0])] == []


def test_the_config_reference_is_current():
    assert (ROOT / "docs" / "reference.md").read_text(encoding="utf-8") == render_reference() + "\n", (
        "Run `make schema`."
    )


def test_the_reference_explains_every_key():
    assert re.findall(r"^\| (`\w+`).*\|  \|$", render_reference(), re.MULTILINE) == []
