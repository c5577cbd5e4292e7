import gzip

import numpy as np
import pandas
import pytest

from pljax.io.dialects import WHITESPACE, Dialect, find_dialect
from pljax.io.tables import read_cells, read_table

CLEAN = "café,ok,code,size\nNone,TRUE,1,0.5\nmild,FALSE,,-1.25\nNone,NA,3,2\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, reader=read_table, **options):
        (path := tmp_path / "table.csv").write_bytes(content.encode())
        return reader(path, **options)

    return read


def test_labels_stay_text_and_codes_stay_whole(read):
    table = read(CLEAN)
    assert list(table) == ["café", "ok", "code", "size"]
    assert table["café"].tolist() == ["None", "mild", "None"]
    assert table["ok"].tolist()[:2] == ["TRUE", "FALSE"] and table["ok"].isna()[2]
    assert table["code"].dtype == "Int64" and table["code"].tolist() == [1, pandas.NA, 3]
    assert table["size"].dtype == float and table["size"].tolist() == [0.5, -1.25, 2]


def numbered(text, corner):
    first, *rest = text.splitlines()
    return "\n".join([corner + first, *(f'"{i + 1}",{line}' for i, line in enumerate(rest))])


SAVED = {
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "semicolons": EUROPEAN,
    "excel's hint": "sep=;\n" + EUROPEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",,", ",NA,").replace(",", "   "),
    "padding": CLEAN.replace(",", " , "),
    "title": "Survey of 2020\n" + CLEAN,
    "title with commas": "Survey, wave 1, final\n" + CLEAN,
    "padded title": "Survey,,,\nExported,today,,\n,,,\n" + CLEAN,
    "comments": "# one, two, three, four\n" + CLEAN,
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n"),
    "decomposed accent": CLEAN.replace("é", "e\u0301"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "write.csv": numbered(CLEAN, '"",'),
    "write.table": numbered(CLEAN, ""),
    "codes as floats": CLEAN.replace(",1,", ",1.0,").replace(",3,", ",3.0,"),
    "nan": CLEAN.replace(",,", ",NaN,"),
    "letter case": CLEAN.replace("None,NA", "NONE,NA"),
    "two headers": "Who,,,What\n" + CLEAN,
    "repeated header": CLEAN + CLEAN.splitlines()[0],
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, name):
    pandas.testing.assert_frame_equal(read(SAVED[name]), read(CLEAN))


def test_gzip(read, tmp_path):
    (path := tmp_path / "table.csv.gz").write_bytes(packed := gzip.compress(CLEAN.encode()))
    pandas.testing.assert_frame_equal(read_table(path), read(CLEAN))
    path.write_bytes(packed[:-12])
    with pytest.raises(ValueError, match="damaged"):
        read_table(path)


def test_headers_are_told_from_data(read):
    assert read("0,1\n1,1\n").to_dict("list") == {"V1": [0, 1], "V2": [1, 1]}
    assert read("yes,no\nno,no\nyes,yes\n").shape == (3, 2)
    assert list(read("rain,wind\nno,no\nyes,yes\n")) == ["rain", "wind"]
    assert list(read("0,1,2\n0,1,1\n1,0,0\n")) == ["0", "1", "2"]
    assert list(read("# a b\n1 2\n3 4\n")) == ["a", "b"]
    assert read("mood\nvery good\nbad\nbad\n")["mood"].tolist() == ["very good", "bad", "bad"]
    assert read(",a,b\nann,1,2\nbo,3,4\n").index.tolist() == ["ann", "bo"]


def test_options(read):
    table = read("id,n\n007,-99\nNA,2\n", text=["id"], missing=["-99"])
    assert table["id"].tolist() == ["007", "NA"] and table["n"].isna().tolist() == [True, False]
    assert read("a\tb\n1,234\t1\n", decimal=".")["a"][0] == 1234
    assert read("a\tb\n1,234\t1\n", decimal=",")["a"][0] == 1.234


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no rows"),
        ("a,b\n", "no rows"),
        ("a,a\n1,2\n", "2 columns are named 'a'"),
        ("a,b\n1,2\n3,4\n5,6,7\n8,9\n1,1\n", "line 4 .* 3 cells"),
        ("a,b\n1,2\n3,4\n5,6\nSource: us\n", "line 5 .*Source"),
        ("a\tb\n1,234\t1\n", "decimals or thousands"),
        ("a,b\nx,1\ny,2\nTotal,3\n", "last row"),
        ("a,b\nkg,m\n" + "1,2\n" * 10, "units"),
        ("a\0,\0b\0", "encoding"),
    ],
)
def test_faults_are_named(read, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(text)


def test_an_edge_list(read, tmp_path):
    dialect = read("# a graph, of sorts\n007  NA\n1\t007\n2 1\n", find_dialect, comments=("#",))
    assert dialect == Dialect(WHITESPACE, 1, 2, None)
    cells = read_cells(tmp_path / "table.csv", dialect, dtype=str, na_filter=False)
    np.testing.assert_array_equal(cells, [["007", "NA"], ["1", "007"], ["2", "1"]])
