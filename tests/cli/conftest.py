import csv
import json

import numpy as np
import pytest

from expjax.cli import main
from tests.files import format_rows, write_file
from tests.forecasts import HEADER


@pytest.fixture
def expjax(capsys):
    def call_main(*arguments):
        code = main(list(map(str, arguments)))
        return code, *capsys.readouterr()

    return call_main


@pytest.fixture
def combine(expjax, tmp_path):
    """The summary and predictions for some rows or a file's content; or else the message."""

    def call_main(content, *options, header=HEADER, outcome="load"):
        if isinstance(content, list):
            content = format_rows([header, *content])
        file = content if hasattr(content, "suffix") else write_file(tmp_path, content, "table.csv")
        out = tmp_path / "out.csv"
        out.unlink(missing_ok=True)
        code, stdout, error = expjax(
            "combine", file, "--outcome", outcome, "--json", "--out", out, *options
        )
        if code:
            assert error.count("\n") == 1 and not stdout
            return error
        rows = list(reader := csv.DictReader(out.read_text("utf-8").splitlines()))
        columns = [
            [float(row[n] or "nan") for row in rows]
            for n in reader.fieldnames
            if n.startswith("prediction")
        ]
        return json.loads(stdout), np.squeeze(columns).T

    return call_main
