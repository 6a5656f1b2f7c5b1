import pandas as pd
import pytest

from nodelore.pipeline.errors import NodeloreError
from nodelore.runs.class_files import read_class_descriptions

CLASS_DESCRIPTIONS = {"007": "spies, mostly", "café": ""}
CLASS_NAMES = dict.fromkeys(CLASS_DESCRIPTIONS, "")


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("c.yaml", "'007': spies, mostly\ncafé:\n", CLASS_DESCRIPTIONS),
        ("c.json", '["007", "café"]', CLASS_NAMES),
        ("c.txt", "007 \n\ncafé", CLASS_NAMES),
        ("c.csv", 'Description,Class\n"spies, mostly",007\n,café\n', CLASS_DESCRIPTIONS),
        ("c.csv", "class;description\n007;spies, mostly\ncafé;\n", CLASS_DESCRIPTIONS),
        ("c.csv", "name\n007\ncafé\n", CLASS_NAMES),
    ],
)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_all_file_formats_yield_same_classes(tmp_path, name, content, expected, encoding, newline):
    (tmp_path / name).write_text(content, encoding, newline=newline)
    assert read_class_descriptions(tmp_path / name) == expected


@pytest.mark.parametrize("source", [[1, 2], (1, 2), range(1, 3), pd.Series([1, 2]), {1: None, 2: ""}])
def test_any_iterable_of_names_is_accepted(source):
    assert read_class_descriptions(source) == {"1": "", "2": ""}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.csv", b"cats,small\ndogs,loud\n", "header `class`"),
        ("c.csv", b"class\ncats\ndogs\ncats\n", "row .*repeated"),
        ("c.txt", b"cats\n", "two or more"),
        ("c.txt", b"caf\xe9\ndogs\n", "Save it as UTF-8"),
        ("c.yaml", b"cats: [a, b]\ndogs: c\n", "cats"),
        ("c.yaml", b"", "classes"),
        ("c.txt", None, "does not exist"),
    ],
)
def test_invalid_file_error_names_path_and_cause(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(NodeloreError, match=f"{name}.*{message}"):
        read_class_descriptions(tmp_path / name)
