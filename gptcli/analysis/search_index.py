"""The file that keeps passages and their vectors between searches.

It is an SQLite database. Each change is a transaction, so a crash leaves the last whole state, and
several runs may share the file. SQLite checks its own structure, and a checksum covers the rest.
"""

import json
import sqlite3
import threading
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gptcli.arrays import Array
from gptcli.errors import GptError

_APPLICATION, _FORMAT = b"gptx", 1  # in the database's header
_PATIENCE = 120  # seconds, for another run's transaction
_TABLES = (
    # A setup is a model with the options that change its vectors.
    "setups (setup TEXT PRIMARY KEY, place BLOB, description TEXT, checksum INTEGER)",
    "files (setup TEXT, path BLOB, stamp TEXT, digest TEXT, passages INTEGER, checksum INTEGER,"
    " PRIMARY KEY (setup, path)) WITHOUT ROWID",
    # Passages belong to a text's digest and not to a path, so a file that moves keeps them.
    "parts (setup TEXT, digest TEXT, first INTEGER, count INTEGER, checksum INTEGER,"
    " passages BLOB, vectors BLOB, PRIMARY KEY (setup, digest, first))",
)
_one_at_a_time = threading.Lock()  # a thread that closes a file drops all threads' locks on it


class Damaged(Exception):
    """The index holds something that was not written to it."""


class Entry(NamedTuple):
    """A file whose passages are all in the index."""

    stamp: str
    digest: str  # empty for a file that is not text
    passages: int


class Part(NamedTuple):
    """Consecutive passages of one text, as they are stored. Few ever need unpacking."""

    digest: str
    first: int
    size: int
    passages: bytes  # JSON: [[line, text], ...]
    vectors: bytes  # float32 [passage, width], each of length 1

    @staticmethod
    def of(digest: str, first: int, passages: Sequence[tuple[int, str]], vectors: Array) -> Part:
        written = json.dumps(passages, ensure_ascii=False).encode()
        return Part(digest, first, len(passages), written, vectors.astype("<f4").tobytes())

    def checksum(self) -> int:
        label = f"{self.digest} {self.first} {self.size}".encode()
        return zlib.crc32(self.vectors, zlib.crc32(self.passages, zlib.crc32(label)))

    def unpacked(self) -> list[tuple[int, str]]:
        return [(line, text) for line, text in json.loads(self.passages)]


def vectors_of(parts: Sequence[Part]) -> Array:
    """[passage, width]."""
    numbers = np.frombuffer(b"".join(part.vectors for part in parts), "<f4")
    return numbers.reshape(sum(part.size for part in parts), -1)


class SearchIndex:
    """`setup` chooses whose files and parts are meant. The empty one has models' own files."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database, self._is_verified, self.setup = database, False, ""

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """No other run changes the index during this block."""
        with self._database:
            self._database.execute("BEGIN")
            yield

    def setups(self) -> dict[str, str]:
        return dict(self._database.execute("SELECT setup, description FROM setups"))

    def files(self) -> dict[bytes, Entry]:
        query = "SELECT path, stamp, digest, passages FROM files WHERE setup = ?"
        files = {
            row[0]: Entry._make(row[1:]) for row in self._database.execute(query, [self.setup])
        }
        if any(type(path) is not bytes or b"\0" in path for path in files):
            raise Damaged
        return files

    def parts(self, digest: str | None = None) -> Iterator[Part]:
        if digest is None:  # the + makes SQLite read in the file's order
            return self._parts("+setup = ?", self.setup)
        return self._parts("setup = ? AND digest = ?", self.setup, digest)

    def add_setup(self, place: bytes, description: str) -> None:
        """It replaces what the model in that place gave before it was trained again."""
        with self._changing() as run:
            run("DELETE FROM setups WHERE place = ? AND description = ?", [place, description])
            run("REPLACE INTO setups VALUES (?, ?, ?, ?)", _signed(self.setup, place, description))

    def add(self, parts: Iterable[Part], files: Iterable[tuple[bytes, Entry]]) -> None:
        """A file is entered only if all its parts are there, whatever other runs have done."""
        with self._changing() as run:
            for part in parts:
                row = [self.setup, *part[:3], part.checksum(), *part[3:]]
                run("REPLACE INTO parts VALUES (?, ?, ?, ?, ?, ?, ?)", row)
            for path, entry in files:
                query = "SELECT total(count) FROM parts WHERE setup = ? AND digest = ?"
                if run(query, [self.setup, entry.digest]).fetchone()[0] == entry.passages:
                    run(
                        "REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?)",
                        _signed(self.setup, path, *entry),
                    )

    def forget(self, paths: Iterable[bytes]) -> None:
        """These files, and every passage that no file has any more."""
        with self._changing() as run:
            for path in paths:
                run("DELETE FROM files WHERE setup = ? AND path = ?", [self.setup, path])
            run("DELETE FROM files WHERE setup != '' AND setup NOT IN (SELECT setup FROM setups)")
            run(
                "DELETE FROM parts WHERE (setup = ? OR setup NOT IN (SELECT setup FROM setups))"
                " AND setup || digest NOT IN (SELECT setup || digest FROM files)",
                [self.setup],
            )

    def _parts(self, condition: str, *values: str) -> Iterator[Part]:
        columns = "checksum, digest, first, count, passages, vectors"
        for row in self._database.execute(f"SELECT {columns} FROM parts WHERE {condition}", values):
            part = Part._make(row[1:])
            is_whole = type(part.passages) is type(part.vectors) is bytes
            if not is_whole or part.checksum() != row[0]:
                raise Damaged
            yield part

    @contextmanager
    def _changing(self) -> Iterator[Any]:
        """One transaction. Nothing is written until the whole file has been found sound."""
        if not self._is_verified:
            if self._database.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
                raise Damaged
            for table in ("setups", "files"):
                rows = self._database.execute(f"SELECT * FROM {table}")
                if any(row != _signed(*row[:-1]) for row in rows):
                    raise Damaged
            for _ in self._parts("TRUE"):  # each is checked as it is read
                pass
            self._is_verified = True
        with self._database:
            self._database.execute("BEGIN IMMEDIATE")
            yield self._database.execute


def _signed(*row: object) -> tuple[object, ...]:
    return *row, zlib.crc32(ascii(row).encode())


@contextmanager
def open_index(path: Path | None) -> Iterator[SearchIndex]:
    """With no path, a temporary one that is gone afterwards."""
    name = path or "a temporary index"
    with _one_at_a_time if path else nullcontext():
        if path and path.exists():
            _require_ours(path)
        place = path.absolute() if path else ""
        try:
            with closing(
                sqlite3.connect(place, timeout=_PATIENCE, isolation_level=None)
            ) as database:
                _prepare(database, name)
                yield SearchIndex(database)
        except (Damaged, sqlite3.DatabaseError, UnicodeDecodeError) as error:
            code = getattr(error, "sqlite_errorname", "")
            if code.startswith("SQLITE_BUSY"):
                raise GptError(f"Another program keeps {name} locked. Try again later.") from None
            if any(cause in code for cause in ("FULL", "IOERR", "CANTOPEN", "READONLY", "PERM")):
                raise GptError(f"Cannot write {name}: {error}.") from None
            raise GptError(
                f"The index {name} is damaged, and is left as it is. Delete it to start again, "
                "or choose another --index."
            ) from None


def _require_ours(path: Path) -> None:
    """By its header alone, since SQLite may repair a database that it opens."""
    if path.is_file():
        with path.open("rb") as file:
            header = file.read(72)
        if not header or (header.startswith(b"SQLite format 3\0") and header[68:] == _APPLICATION):
            return
    raise GptError(
        f"{path} is not a search index, or is a damaged one, so it is left as it is. "
        "Choose another --index."
    )


def _prepare(database: sqlite3.Connection, name: object) -> None:
    def asked(pragma: str) -> Any:
        return database.execute(f"PRAGMA {pragma}").fetchone()[0]

    database.execute("PRAGMA secure_delete = ON")  # a deleted file's text leaves the index too
    if not asked("page_count"):
        database.execute("PRAGMA page_size = 16384")  # fewer reads for a long run of vectors
        with database:
            database.execute("BEGIN IMMEDIATE")
            database.execute(f"PRAGMA application_id = {int.from_bytes(_APPLICATION)}")
            database.execute(f"PRAGMA user_version = {_FORMAT}")
            for table in _TABLES:
                database.execute(f"CREATE TABLE IF NOT EXISTS {table}")
    if asked("user_version") != _FORMAT:
        raise GptError(f"Another version of gpt made the index {name}. Choose another --index.")
