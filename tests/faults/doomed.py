"""The command line, killed just before its Nth change to storage: doomed N COMMAND...

With N = 0 it lives, and prints the number of changes last on stderr.
"""

import atexit
import itertools
import os
import signal
import sys

from pcadist.cli.main import main

CHANGES = {"os.rename", "os.link", "os.remove", "os.rmdir", "os.mkdir"}
doom, counter = int(sys.argv.pop(1)), itertools.count(1)


def step():
    if next(counter) == doom:
        os.kill(os.getpid(), signal.SIGKILL)


def before(method):
    return lambda *arguments, **keywords: step() or method(*arguments, **keywords)


sys.dont_write_bytecode = True
sys.addaudithook(lambda event, _: event in CHANGES and step())
if any("s3://" in argument for argument in sys.argv):
    from obstore.store import S3Store

    for name in ("put", "copy", "delete"):
        setattr(S3Store, name, before(getattr(S3Store, name)))
atexit.register(lambda: print(next(counter) - 1, file=sys.stderr))
main()
