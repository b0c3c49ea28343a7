"""Tables as spreadsheets save them."""

from pathlib import Path

import numpy as np
import pytest

from archspec.data.files import Unreadable
from archspec.data.table_examples import table_signals
from archspec.data.tables import numbers_in, read_table

pytestmark = pytest.mark.usefixtures("folder")


def read(text, encoding="utf-8"):
    Path("t.csv").write_bytes(text.encode(encoding))
    return read_table(Path("t.csv"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        "file,größe\na.png,1234.5\nb.png,-2\n",
        "file;größe\r\na.png;1234,5\r\nb.png;-2\r\n",
        "sep=;\nfile;größe\na.png;1.234,5\nb.png;-2",
        'All sizes,,\n,,\nfile,größe,\n a.png , "1,234.5",\n\nb.png,-2,\n,,\n',
        "file\tgröße\ra.png\t1 234,5\rb.png\t-2,0\r",
    ],
)
def test_every_way_of_saving_gives_the_same(text, encoding):
    table = read(text, encoding)
    header, *rows = (row.cells for row in table.rows)
    assert (header, [row[0] for row in rows]) == (["file", "größe"], ["a.png", "b.png"])
    assert numbers_in([row[1] for row in rows], table).tolist() == [1234.5, -2]


@pytest.mark.parametrize("text", ['a,b\nx,"1,234"\ny,7', "a;b\nx;1.234\ny;7"])
def test_a_mark_that_may_mean_two_things_is_refused(text):
    table = read(text)
    with pytest.raises(Unreadable, match="may be decimal"):
        numbers_in([row.cells[1] for row in table.rows[1:]], table)


def test_a_row_with_too_many_cells_is_named():
    with pytest.raises(Unreadable, match="3 cells in line 4"):
        read("a,b\nx,1\ny,2\nz,3,5\nw,4")


@pytest.mark.parametrize(
    "header", ["label,t0,t1,t2,t3,t4\n", "y,0,1,2,3,4\n", "class,a,b,c,d,e\n", ""]
)
def test_signals_stand_apart_from_their_labels(header):
    signals = np.random.default_rng(0).normal(size=(6, 5)).astype(np.float32)
    read(header + "".join(f"{n % 2},{','.join(map(str, x))}\n" for n, x in enumerate(signals)))
    np.testing.assert_array_equal(table_signals(Path("t.csv")), signals)


def test_a_gap_in_a_signal_is_named():
    read("label,t0,t1,t2,t3\na,1,2,3,4\nb,1,,3,4")
    with pytest.raises(Unreadable, match="nothing for `t1` in line 3"):
        table_signals(Path("t.csv"))
