import os
import time

import pytest

from nodelore.cli import run
from nodelore.pipeline.cache import maintenance
from nodelore.pipeline.cache.store import CacheEntry
from nodelore.pipeline.storage import TEMPORARY_SUFFIX
from tests.pipeline.cache.helpers import TEXTS, count_computed_rows

DAY_SECONDS = 86_400


@pytest.fixture
def entries(empty_cache):
    """Two entries of three shards, last used yesterday and ten days ago, beside an unrelated file."""
    entries = {title: CacheEntry.from_key(empty_cache, {"model": title}, title) for title in ("recent", "old")}
    for entry, days in zip(entries.values(), (1, 10), strict=True):
        for row_count in (10, 20, 40):
            count_computed_rows(entry, TEXTS[:row_count])
        entry.mark_used(time.time() - days * DAY_SECONDS)
    (empty_cache / "notes.txt").write_text("unrelated")
    return entries


def list_titles(cache):
    return [item.entry.title for item in maintenance.list_entry_usage(cache)]


def test_info_lists_the_entries_by_last_use(entries, empty_cache, capsys):
    assert run(["cache", "info"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[-3:] for line in lines[1:3]] == [["40", "3", "recent"], ["40", "3", "old"]]
    assert lines[3].endswith(f"KB in {empty_cache}")
    count_computed_rows(entries["old"])
    assert list_titles(empty_cache) == ["old", "recent"]
    assert run(["cache", "info", "--cache", str(empty_cache / "absent")]) == 0
    assert capsys.readouterr().out.startswith("0 B in")


def test_prune_without_limits_compacts_and_keeps_all_rows(entries, empty_cache):
    abandoned, in_use = (entries["recent"].directory / f"{name}{TEMPORARY_SUFFIX}" for name in ("abandoned", "in-use"))
    for temporary_path in (abandoned, in_use):
        temporary_path.touch()
    os.utime(abandoned, (DAY_SECONDS, DAY_SECONDS))
    assert run(["cache", "prune"]) == 0
    assert (abandoned.exists(), in_use.exists()) == (False, True)
    assert list_titles(empty_cache) == ["recent", "old"]
    assert [(len(entry.list_shards()), count_computed_rows(entry)) for entry in entries.values()] == [(1, 0)] * 2


@pytest.mark.parametrize(
    ("options", "expected_titles"),
    [(["--older-than", "5"], ["recent"]), (["--max-size", "4KB"], ["recent"]), (["--all"], [])],
)
def test_prune_deletes_only_least_recently_used_entries(entries, empty_cache, options, expected_titles):
    assert run(["cache", "prune", *options]) == 0
    assert list_titles(empty_cache) == expected_titles
    assert (empty_cache / "notes.txt").exists()


def test_an_invalid_size_deletes_nothing(entries, empty_cache, capsys):
    assert run(["cache", "prune", "--max-size", "lots"]) == 1
    assert "--max-size" in capsys.readouterr().err
    assert len(list_titles(empty_cache)) == 2
