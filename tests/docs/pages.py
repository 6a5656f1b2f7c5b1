"""The manual's pages, and the fenced blocks in them."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

_BLOCK = re.compile(r"(?:<!-- ([^\n]*) -->\n)?^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True)
class Block:
    mark: str
    """The comment on the line above it: `not run: REASON` or `run by TEST_FILE`."""
    language: str
    code: str

    @property
    def file(self):
        """A block that starts with a comment such as `# mine.py` is that file's content."""
        return (match := re.match(r"# (\S+\.(?:py|yaml))\n", self.code)) and Path(match[1])


def read_blocks(page):
    return [Block(*groups) for groups in _BLOCK.findall((ROOT / page).read_text(encoding="utf-8"))]


def read_examples(page, language):
    return [block.code for block in read_blocks(page) if block.language == language]
