"""The process: signals, failures and the exit status."""

import errno
import json
import logging
import os
import signal
import sys
from collections.abc import Sequence
from typing import Any

from cyclopts import CycloptsError

from pcadist.cli.commands import app
from pcadist.cli.printing import printable
from pcadist.errors import PcadistError

INTERRUPTED = 130
AGAIN = "Finished work is kept: run the same command again to carry on."


def run(arguments: Sequence[str]) -> int:
    try:
        app(arguments, exit_on_error=False, print_error=False)
    except CycloptsError as error:
        status, message = (
            2,
            f"{error} See: {' '.join(['pcadist', *(error.command_chain or ())])} --help",
        )
    except PcadistError as error:
        status, message = error.exit_status, str(error)
    except KeyboardInterrupt:
        status, message = INTERRUPTED, f"Interrupted. {AGAIN}"
    except MemoryError:
        status, message = 1, f"The machine ran out of memory. Give a lower --memory. {AGAIN}"
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        remedy = (
            "Make room." if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Check that place."
        )
        status, message = 1, f"{error.strerror or error}: {error.filename}. {remedy} {AGAIN}"
    else:
        return 0
    print(f"pcadist: {printable(message)}", file=sys.stderr)
    if "--json" in arguments:
        print(json.dumps({"error": message, "exit_status": status}))
    return status


def _interrupt(number: int, frame: Any) -> None:
    signal.signal(number, signal.SIG_DFL)  # a second signal ends the process at once
    raise KeyboardInterrupt


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    # What goes wrong in a cluster is said in our own words, without tracebacks.
    logging.disable(logging.ERROR)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    status = run(sys.argv[1:])
    if status == INTERRUPTED:
        sys.stdout.flush()
        os._exit(status)  # a thread may be deep inside a product that nobody needs now
    sys.exit(status)
