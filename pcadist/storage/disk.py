"""Folders on a POSIX file system."""

import errno
import fcntl
import os
import secrets
import shutil
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from pcadist.storage.folder import (
    LOCK_FILE,
    TEMPORARY_SUFFIX,
    Buffer,
    Entry,
    Fetched,
    Folder,
    Request,
)

_ABSENT = (FileNotFoundError, NotADirectoryError)


def _entry(key: str, status: os.stat_result) -> Entry:
    token = f"{status.st_size}-{status.st_mtime_ns}"
    # Whole seconds can hide a rewrite. Otherwise the inode stays out, so a copy is no change.
    coarse = status.st_mtime_ns % 10**9 == 0
    return Entry(key, status.st_size, f"{token}-{status.st_ino}" if coarse else token)


def _allocate(size: int) -> memoryview:
    import numpy as np  # aligned, not zeroed, and on huge pages

    return np.empty(size, np.uint8).data


def _read_into(descriptor: int, buffer: memoryview, start: int) -> memoryview:
    filled = 0
    while filled < len(buffer):
        count = os.preadv(descriptor, [buffer[filled:]], start + filled)
        if not count:
            break
        filled += count
    return buffer[:filled]


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class DiskFolder(Folder):
    def stat(self, key: str) -> Entry | None:
        try:
            status = os.stat(f"{self.url}/{key}")
        except _ABSENT:
            return None
        return _entry(key, status) if stat.S_ISREG(status.st_mode) else None

    def walk(self) -> Iterator[Entry]:
        def fail(error: OSError) -> None:
            if not isinstance(error, _ABSENT):
                raise error

        for folder, _, names in os.walk(self.url, onerror=fail, followlinks=True):
            prefix = f"{folder}/"[len(self.url) + 1 :]
            yield from self.survey(prefix + name for name in names)

    def children(self) -> list[str]:
        try:
            return os.listdir(self.url)
        except _ABSENT:
            return []

    def is_empty_folder(self) -> bool:
        return os.path.isdir(self.url) and all(entry.key.startswith(".") for entry in self.walk())

    def survey(self, keys: Iterable[str]) -> Iterator[Entry]:
        return filter(None, map(self.stat, keys))

    def read(self, key: str) -> memoryview:
        with self.open(key) as file:
            return _read_into(file.fileno(), _allocate(os.fstat(file.fileno()).st_size), 0)

    def fetch(self, requests: Iterable[Request], typical_bytes: int) -> Iterator[Fetched | None]:
        buffer = _allocate(0)
        for request, descriptor in self._open_ahead(requests, typical_bytes):
            if descriptor is None:
                yield None
                continue
            length = request.length
            if length is None:
                length = os.fstat(descriptor).st_size - request.start
            if length > len(buffer):
                del buffer
                buffer = _allocate(length + length // 16)
            data = _read_into(descriptor, buffer[:length], request.start)
            # Asked after the read, so that a rewrite during it shows.
            yield Fetched(data, _entry(request.key, os.fstat(descriptor)))

    def _open_ahead(
        self, requests: Iterable[Request], typical_bytes: int
    ) -> Iterator[tuple[Request, int | None]]:
        """Keep one request ahead, so that the kernel reads it while the caller computes."""
        advise = getattr(os, "posix_fadvise", None) if typical_bytes >= 1 << 18 else None
        opened: list[tuple[Request, int | None]] = []

        def close_first() -> None:
            if (descriptor := opened.pop(0)[1]) is not None:
                os.close(descriptor)

        try:
            for request in requests:
                try:
                    descriptor = os.open(f"{self.url}/{request.key}", os.O_RDONLY)
                    opened.append((request, descriptor))
                    if advise:
                        advise(
                            descriptor, request.start, request.length or 0, os.POSIX_FADV_WILLNEED
                        )
                except _ABSENT:
                    opened.append((request, None))
                if len(opened) == 2:
                    yield opened[0]
                    close_first()
            yield from opened
        finally:
            while opened:
                close_first()

    def open(self, key: str) -> IO[bytes]:
        return open(f"{self.url}/{key}", "rb")

    def create(self) -> None:
        os.makedirs(self.url, exist_ok=True)
        if not os.access(self.url, os.W_OK):
            raise PermissionError(errno.EACCES, "It is read-only", self.url)

    def write(
        self, key: str, *parts: Buffer, durable: bool = False, exclusive: bool = False
    ) -> None:
        self._write(key, parts, durable, exclusive)

    def write_stream(self, key: str, pieces: Iterable[Buffer], *, durable: bool = True) -> None:
        self._write(key, pieces, durable, exclusive=False)

    def _write(self, key: str, parts: Iterable[Buffer], durable: bool, exclusive: bool) -> None:
        path = self._make_way(key)
        temporary = f"{path}.{secrets.token_hex(6)}{TEMPORARY_SUFFIX}"
        try:
            with open(temporary, "xb") as file:
                file.writelines(parts)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            (os.link if exclusive else os.replace)(temporary, path)
            if durable:
                _sync(os.path.dirname(path))
        except OSError as error:
            error.filename, error.filename2 = path, None
            raise
        finally:
            with suppress(OSError):
                os.unlink(temporary)

    def _make_way(self, key: str) -> str:
        path = self.url
        *folders, name = key.split("/")
        for folder in folders:
            path = f"{path}/{folder}"
            with suppress(FileExistsError):
                os.mkdir(path)
        return f"{path}/{name}"

    def copy_from(self, origin: Folder, keys: Iterable[str]) -> None:
        for key in keys:
            path = self._make_way(key)
            try:
                os.link(f"{origin}/{key}", path)
            except FileExistsError:
                temporary = path + TEMPORARY_SUFFIX
                Path(temporary).unlink(missing_ok=True)
                os.link(f"{origin}/{key}", temporary)
                os.replace(temporary, path)
                Path(temporary).unlink(missing_ok=True)  # stays if both were one file already
            except OSError as error:
                # A chunk that never changes reaches the limit on links; some disks have none.
                if error.errno not in (errno.EMLINK, errno.EPERM, errno.ENOTSUP):
                    raise
                self.write(key, origin.read(key), durable=True)

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            Path(self.url, key).unlink(missing_ok=True)

    def clear(self) -> None:
        # A late writer may add a file under our hands; it cannot once the folder is gone.
        for _ in range(5):
            shutil.rmtree(self.url, ignore_errors=True)
        if os.path.isdir(self.url):
            shutil.rmtree(self.url)

    def make_durable(self) -> None:
        for folder, _, names in os.walk(self.url):
            DiskFolder(folder).delete(name for name in names if name.endswith(TEMPORARY_SUFFIX))
            _sync(folder)
        _sync(self.parent.url)

    def replace_with(self, staged: Folder, check_lock: Callable[[], None]) -> None:
        retired = DiskFolder(f"{staged}.retired")
        if os.path.isdir(staged.url):
            if os.path.lexists(self.url):
                retired.clear()
                os.rename(self.url, retired.url)
            os.rename(staged.url, self.url)
        _sync(self.parent.url)
        retired.clear()

    @contextmanager
    def lock(self, wait: float) -> Iterator[Callable[[], None]]:
        path, deadline = Path(self.url, LOCK_FILE), time.monotonic() + wait
        while True:
            self.create()
            with suppress(BlockingIOError, FileNotFoundError):
                file = path.open("ab")
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    # The last holder deletes the file; a lock on the deleted one is worthless.
                    if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                        break
                except OSError:
                    file.close()
                    raise
                file.close()
            if time.monotonic() > deadline:
                raise self._busy(wait)
            time.sleep(0.05)
        try:
            yield lambda: None
        finally:
            path.unlink(missing_ok=True)
            file.close()
            with suppress(OSError):
                os.rmdir(self.url)
