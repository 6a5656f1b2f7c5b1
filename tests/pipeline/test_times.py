from datetime import UTC, date, datetime

import numpy as np
import pytest

from nodelore.pipeline.errors import DataError
from nodelore.pipeline.read import read
from tests.pipeline.helpers import write_text

DAYS = [date(2024, 3, 5), date(2024, 3, 31)]
SECONDS = [int(datetime(day.year, day.month, day.day, tzinfo=UTC).timestamp()) for day in DAYS]


def read_edges(times, **settings):
    return read(edges={"source": range(len(times)), "target": range(1, len(times) + 1), "time": times}, **settings)


@pytest.mark.parametrize(
    "times",
    [
        DAYS,
        np.array(DAYS, "datetime64[ns]"),
        ["2024-03-05", "2024-03-31"],
        ["2024-03-05T00:00:00Z", "2024-03-31T02:00:00+02:00"],
        ["2024/03/05", "2024/03/31"],
        ["5/3/2024", "31/3/2024"],
        ["3/5/24", "3/31/24"],
        ["3/5/2024 12:00 AM", "3/31/2024 12:00 AM"],
        ["05.03.2024", "31.03.2024"],
        ["5-Mar-24", "31-Mar-24"],
        ["March 5, 2024", "31 Mar 2024"],
        ["Mon, 04 Mar 2024 19:00:00 EST", "Sun, 31 Mar 2024 00:00:00 GMT"],
        *([unit * second for second in SECONDS] for unit in (1, 10**3, 10**6, 10**9)),
    ],
    ids=lambda times: str(times[0]),
)
def test_spellings_give_unix_seconds(times, tmp_path):
    assert read_edges(times).edge_times.tolist() == SECONDS
    path = write_text(tmp_path / "edges.csv", f'source,target,time\na,b,"{times[0]}"\nb,c,"{times[1]}"\nc,d,\n')
    np.testing.assert_array_equal(read(edges=path).edge_times, [*SECONDS, np.nan])


def test_plain_numbers_keep_their_value():
    assert read_edges([1999, 2024]).edge_times.tolist() == [1999, 2024]


def test_ambiguous_or_invalid_time_is_refused():
    with pytest.raises(DataError, match="day first or month first"):
        read_edges(["1/2/2024", "3/2/2024"])
    with pytest.raises(DataError, match='"soon" in the time column'):
        read_edges(["2024-03-05", "2024-03-06", "soon"])
    with pytest.raises(DataError, match='no column "sent"'):
        read_edges(DAYS, time="sent")


def test_column_is_no_time_if_disabled_or_without_dates():
    assert read_edges(DAYS, time=False).edge_times is None
    assert read_edges(["morning", "evening"]).edge_times is None
