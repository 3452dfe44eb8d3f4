import csv

import numpy as np

from expjax.tables.output import write_csv


def test_every_cell_is_read_back_as_written(tmp_path):
    texts = ["", "a,b", 'say "é"', "two\r\nlines", "null", "],[", "-7", "=1+1"] * 600
    numbers = np.random.default_rng(0).normal(size=(2, len(texts))) ** 31
    numbers[:, :2] = np.nan, 1e300
    write_csv(tmp_path / "out.csv", ["@text", "x", "y"], [texts], numbers)
    with (tmp_path / "out.csv").open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    assert (header, rows[0]) == (["'@text", "x", "y"], ["", "", ""])
    assert [row[0] for row in rows] == [text.replace("=", "'=") for text in texts]
    np.testing.assert_array_equal([list(map(float, row[1:])) for row in rows[1:]], numbers.T[1:])
