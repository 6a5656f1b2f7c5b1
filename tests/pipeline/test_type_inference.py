import pandas as pd
import pytest

from nodelore.pipeline.read import read
from tests.pipeline.helpers import list_descriptions, write_text


@pytest.mark.parametrize(
    ("cell", "cause"), [("01/02/2024", "day first or month first"), ("1,234", "thousands"), ("45366", "serial date")]
)
def test_ambiguous_value_is_unchanged_and_warns(tmp_path, caplog, cell, cause):
    assert list_descriptions(read(nodes=write_text(tmp_path / "n.tsv", f"id\tname\tdate\na\tA\t{cell}\n"))) == [
        f"name: A; date: {cell}"
    ]
    assert cause in caplog.text


def test_period_is_thousands_separator_only_with_decimal_commas(tmp_path):
    assert read(edges=write_text(tmp_path / "e.csv", "from;to;weight\na;b;1.250\n")).weights.tolist() == [1.25]
    assert read(edges=write_text(tmp_path / "e.csv", "from;to;weight;p\na;b;1.250;0,5\n")).weights.tolist() == [1250]


@pytest.mark.parametrize(
    ("prices", "sold", "expected"),
    [
        (["0,5", "7"], ["1.340", "87"], [1340, 87]),
        (["0.5", "7"], ["1,340", "87"], [1340, 87]),
        (["0.5", "7"], ["1.340", "87"], [1.34, 87]),
        (["5", "7"], ["1.340", "87"], ["1.340", "87"]),
    ],
)
def test_decimal_mark_is_inferred_across_columns(tmp_path, caplog, prices, sold, expected):
    pd.DataFrame({"id": ["a", "b"], "price": prices, "sold": sold}).to_excel(tmp_path / "n.xlsx", index=False)
    assert read(nodes=tmp_path / "n.xlsx").nodes["sold"].to_pylist() == expected
    assert ("thousands" in caplog.text) == (expected == sold)


def test_codes_remain_text_and_missing_numbers_are_omitted(tmp_path):
    graph = read(nodes=write_text(tmp_path / "n.csv", 'id,zip,size,v\na,00501,NaN,"[1, 2]"\nb,90210,3,[3. 4.]\n'))
    assert list_descriptions(graph) == ["zip: 00501", "size: 3; zip: 90210"]
    assert graph.nodes["v"].to_pylist() == [[1, 2], [3, 4]]
