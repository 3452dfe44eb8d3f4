import numpy as np
import pytest

from expjax.tables.read.cells import parse_numbers


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.5", "1,001", "1.001", "1,001.5"], [1.5, 1001, 1.001, 1001.5]),
        (["1,5", "1,001", "1.001", "1.001,5"], [1.5, 1.001, 1001, 1001.5]),
        (["1,234", "1 001", "1E2"], [1.234, 1001, 100]),
        (["'2.5", "２.５"], [2.5, 2.5]),
        (["2.,3", "#REF!", "1_0", "inf", "1.234.5", "5/2", ""], [np.nan] * 7),
    ],
)
def test_numbers_are_parsed(cells, expected):
    np.testing.assert_array_equal(parse_numbers([cells])[:, 0], expected)
