"""A lock for object stores, which have none: an object that its holder keeps rewriting."""

import json
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

import psutil
from obstore import exceptions

from pcadist.errors import PcadistError
from pcadist.storage.folder import LOCK_FILE

RENEW_SECONDS = 4.0
EXPIRE_SECONDS = 20.0
_CONFLICT = (exceptions.AlreadyExistsError, exceptions.PreconditionError, FileNotFoundError)


def _version(meta: Any) -> dict[str, str]:
    return {name: meta[name] for name in ("e_tag", "version") if meta[name]}


class Lease:
    """Expiry is judged by watching the object stand still, so no two clocks need to agree."""

    def __init__(
        self, store: Callable[[str], AbstractContextManager[Any]], path: Callable[[str], str]
    ) -> None:
        self._store, self._path = store, path(LOCK_FILE)
        self._owner = {
            "nonce": secrets.token_hex(8),
            "host": socket.gethostname(),
            "pid": os.getpid(),
        }
        self._version: Any = None
        self._renewing = threading.Lock()

    @contextmanager
    def held(self, wait: float, busy: PcadistError) -> Iterator[Callable[[], None]]:
        self._acquire(wait, busy)
        released = threading.Event()

        def keep_alive() -> None:
            while not released.wait(RENEW_SECONDS):
                with suppress(PcadistError):  # the check before publishing will raise it
                    self._renew()

        heartbeat = threading.Thread(target=keep_alive, daemon=True, name="pcadist-lease")
        heartbeat.start()
        try:
            yield self._renew
        finally:
            released.set()
            heartbeat.join()
            with suppress(PcadistError, FileNotFoundError):
                self._renew()
                with self._store(LOCK_FILE) as store:
                    store.delete(self._path)

    def _acquire(self, wait: float, busy: PcadistError) -> None:
        began = still_since = time.monotonic()
        seen = None
        while not self._put("create"):
            holder, version = self._look()
            if version != seen:
                # A holder that renews is alive; one that does not is waited out whatever `wait` is.
                if seen is not None and time.monotonic() - began > wait:
                    raise busy
                seen, still_since = version, time.monotonic()
            died_here = holder.get("host") == self._owner["host"] and not psutil.pid_exists(
                holder["pid"]
            )
            expired = time.monotonic() - still_since > EXPIRE_SECONDS
            if version is None and expired:
                raise PcadistError(f"{self._path} cannot be created. Check that the bucket exists.")
            if version and (died_here or expired) and self._put(version):
                return
            time.sleep(0.25)

    def _renew(self) -> None:
        with self._renewing:
            if not self._put(self._version):
                raise PcadistError(
                    "This job was silent for so long that another took over its output. "
                    "It has published nothing more; run the command again."
                )

    def _put(self, mode: Any) -> bool:
        body = json.dumps({**self._owner, "beat": secrets.token_hex(8)}).encode()
        with self._store(LOCK_FILE) as store, suppress(*_CONFLICT):
            self._version = _version(store.put(self._path, body, mode=mode))
            return True
        # A write whose answer was lost conflicts with its own retry.
        holder, version = self._look()
        if holder.get("nonce") == self._owner["nonce"]:
            self._version = version
            return True
        return False

    def _look(self) -> tuple[dict[str, Any], Any]:
        with suppress(FileNotFoundError), self._store(LOCK_FILE) as store:
            result = store.get(self._path)
            version = _version(result.meta)
            with suppress(ValueError):
                return json.loads(bytes(result.bytes())), version
            return {}, version
        return {}, None
