"""The commands, and the exit status of each kind of failure."""

import os
import signal
import sys
from collections.abc import Sequence

import cyclopts

from .. import __version__
from .._core.terminal import escape_unprintable
from ..tables.errors import FileError
from .combine import combine
from .odds import demo, odds

app = cyclopts.App(
    name="expjax",
    help="Combine forecasts by exponential weights.",
    version=__version__,
    default_parameter=cyclopts.Parameter(negative=()),
    result_action="return_none",
    suppress_keyboard_interrupt=False,
)
app.command(combine)
app.command(demo)
app.command(odds)


def run_app(arguments: Sequence[str] | None) -> int:
    try:
        app(arguments, exit_on_error=False, print_error=False)
        sys.stdout.flush()
    except (FileError, cyclopts.CycloptsError) as error:
        print(f"expjax: {escape_unprintable(str(error))}", file=sys.stderr)
        return 1 if isinstance(error, FileError) else 2
    except BrokenPipeError:
        # The reader has exited, as `head` does. Python must not flush into the pipe again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0
