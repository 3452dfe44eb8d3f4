"""No output destroys a file of the user's."""

import os
import signal
import subprocess
import sys
import time

import pytest

from tests.files import format_rows, write_file
from tests.forecasts import HEADER, ROWS

CLEAN = format_rows([HEADER, *ROWS])


@pytest.fixture
def arguments(tmp_path):
    return "combine", write_file(tmp_path, CLEAN, "table.csv"), "--outcome", "load"


def test_force_does_not_overwrite_an_input(expjax, arguments, tmp_path):
    (tmp_path / "link.csv").symlink_to(arguments[1])
    for option, name in (("--out", "link.csv"), ("--state", "table.csv")):
        code, _, error = expjax(*arguments, option, tmp_path / name, "--force")
        assert code == 1 and "would be overwritten" in error
    assert arguments[1].read_bytes() == CLEAN.encode()


@pytest.mark.parametrize(
    ("option", "name", "content"),
    [
        ("--out", "a.csv", CLEAN),
        ("--out", "a.csv", "name,phone\nA,1\n"),
        ("--out", "a.csv", "date,model,load,prediction\n2024-01-01,gam,3,4\n"),
        ("--out", "a.csv", "date,gam,load,prediction\n2024-01-01,2,3,4\n"),
        ("--out", "a.csv", "date,load,prediction_gam\n2024-01-01,3,4\n"),
        ("--out", "a.csv", "date,weight(gam)\n2024-01-01,1\n"),
        ("--out", "a.state", b"PK\x03\x04\xff\x00"),
        ("--weights", "a.csv", "date,load,prediction\n2024-01-01,3,4\n"),
        ("--plot", "a.png", b"\x89PNG\r\n"),
    ],
    ids=range(9),
)
def test_other_files_are_not_replaced(option, name, content, expjax, arguments, tmp_path):
    path = write_file(tmp_path, content, name)
    before = path.read_bytes()
    assert "--force" in expjax(*arguments, option, path)[2]
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("option", "name"),
    [
        ("--out", "a.csv"),
        ("--weights", "a.csv"),
        *(pytest.param("--plot", f"a.{x}", marks=pytest.mark.slow) for x in ("png", "pdf", "svg")),
    ],
)
def test_own_output_is_replaced_unless_read_only(option, name, expjax, arguments, tmp_path):
    path = write_file(tmp_path, "notes", name)
    assert [expjax(*arguments, option, path, *force)[0] for force in (["--force"], [])] == [0, 0]
    path.chmod(0o444)
    assert "read-only" in expjax(*arguments, option, path)[2]


def test_a_descriptor_is_appended_to(expjax, arguments, tmp_path):
    log = write_file(tmp_path, "earlier\n", "log")
    with log.open("a") as file:
        assert expjax(*arguments, "--out", f"/dev/fd/{file.fileno()}")[0] == 0
    assert log.read_text().startswith("earlier\ndate,load,prediction\n")


@pytest.mark.slow
def test_redirected_standard_output_is_appended_to(arguments, tmp_path):
    log = write_file(tmp_path, "earlier\n", "log")
    with log.open("a") as file:
        command = [sys.executable, "-m", "expjax", *arguments, "--out", "/dev/stdout"]
        subprocess.run(command, stdout=file, check=True)
    assert log.read_text().startswith("earlier\ndate,load,prediction\n")
    assert "Greatest regret" in log.read_text()


def test_replacement_keeps_owner_and_mode_and_syncs_the_directory(
    expjax, arguments, tmp_path, monkeypatch
):
    path, synced = write_file(tmp_path, "", "a.csv"), []
    path.chmod(0o640)
    owner = (1234, 1234) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(path, *owner)
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    expjax(*arguments, "--out", path)
    status = path.stat()
    assert (status.st_uid, status.st_gid, status.st_mode & 0o777) == (*owner, 0o640)
    assert synced == [status.st_ino, tmp_path.stat().st_ino]


@pytest.mark.slow
def test_interrupt_ends_the_process_without_a_traceback(arguments, tmp_path):
    state = tmp_path / "job"
    # A process that is started in the background inherits an ignored SIGINT.
    script = "import signal as s; s.signal(s.SIGINT, s.default_int_handler); import expjax.__main__"
    command = [sys.executable, "-c", script, *arguments, "--state", state, "--rule", "hedge"]
    process = subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        env=os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"},
    )
    while process.poll() is None and not (tmp_path / "job.lock").exists():
        time.sleep(0.01)
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=60)[1] == b""
    assert process.returncode == -signal.SIGINT and not state.exists()
