import socket
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


def run_concurrent_processes(*argument_lists):
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.scale.sharded", *map(str, arguments)],
            cwd=Path(__file__).parents[2],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for arguments in argument_lists
    ]
    try:
        for process in processes:
            output, _ = process.communicate(timeout=300)
            assert process.returncode == 0 and "agreed" in output, output
    finally:
        for process in processes:
            process.kill()


def test_sharded_runs_agree_on_four_devices():
    run_concurrent_processes([])


def test_sharded_runs_agree_in_two_processes():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    run_concurrent_processes([port, 0], [port, 1])
