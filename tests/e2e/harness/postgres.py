"""A real PostgreSQL on loopback, from Debian's programs, with an empty database for each test.

Tests take the fixture `postgres`, and configure `cluster: {"postgres": postgres.url}`.
"""

import contextlib
import ctypes
import fcntl
import functools
import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from .dialects import CANARY
from .processes import children_of, freeze
from .wire import PATIENCE, wait_for

UNPACKED = Path(__file__).resolve().parents[3] / ".cache/postgresql"
# Gateway.finish then fails a test whose log or data directory holds the password.
PASSWORD = f"pw{CANARY}"
SETTINGS = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "fsync": "off",
    "full_page_writes": "off",
    "autovacuum": "off",
    "jit": "off",
    "shared_buffers": "32MB",
    "dynamic_shared_memory_type": "mmap",
}


@functools.cache
def _libpq():
    library = ctypes.CDLL("libpq.so.5")
    pointer, text, number = ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int
    for name, result, arguments in [
        ("PQconnectdb", pointer, [text]),
        ("PQstatus", number, [pointer]),
        ("PQerrorMessage", text, [pointer]),
        ("PQexec", pointer, [pointer, text]),
        ("PQntuples", number, [pointer]),
        ("PQnfields", number, [pointer]),
        ("PQgetisnull", number, [pointer, number, number]),
        ("PQgetvalue", text, [pointer, number, number]),
        ("PQclear", None, [pointer]),
        ("PQfinish", None, [pointer]),
    ]:
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


class Session:
    """One connection. Failures raise ConnectionError."""

    def __init__(self, url):
        self._connection = _libpq().PQconnectdb(f"{url}?connect_timeout={PATIENCE}".encode())
        if _libpq().PQstatus(self._connection) != 0:
            problem = _libpq().PQerrorMessage(self._connection).decode()
            self.close()
            raise ConnectionError(problem)

    def query(self, sql):
        """The rows of the last statement, as tuples of text or None."""
        pq = _libpq()
        result = pq.PQexec(self._connection, sql.encode())
        rows = [
            tuple(
                None if pq.PQgetisnull(result, i, j) else pq.PQgetvalue(result, i, j).decode()
                for j in range(pq.PQnfields(result))
            )
            for i in range(pq.PQntuples(result))
        ]
        pq.PQclear(result)
        if problem := pq.PQerrorMessage(self._connection):
            raise ConnectionError(problem.decode())
        return rows

    def close(self):
        _libpq().PQfinish(self._connection)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


def _find_programs(home):
    for root in (Path("/"), UNPACKED):
        found = root.glob("usr/lib/postgresql/*/bin/initdb")
        if initdb := max(found, key=lambda path: float(path.parts[-3]), default=None):
            if root == UNPACKED and os.geteuid() == 0:
                # The server's account may have no way into the project's folder.
                shutil.copytree(root, home / "programs", symlinks=True)
                return home / "programs" / initdb.parent.relative_to(root)
            return initdb.parent
    initdb = shutil.which("initdb")
    assert initdb, "PostgreSQL's programs are missing: scripts/test fetches them"
    return Path(initdb).parent


class Server:
    """`shared` is a folder in which the servers of one test run keep what initdb made."""

    def __init__(self, shared, settings=None):
        self._home = Path(tempfile.mkdtemp(prefix="pacer-postgres-"))
        self._data, self._programs = self._home / "data", _find_programs(self._home)
        self._settings, self._numbers = SETTINGS | (settings or {}), itertools.count()
        self._account, self._frozen, self.process, self._reused = {}, [], None, None
        if os.geteuid() == 0:  # as which PostgreSQL refuses to run
            nobody = pwd.getpwnam("nobody")
            self._account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        self._make_data(shared)
        # Held without listening, so that nothing else takes the port while the server is stopped.
        self._reserved = socket.socket()
        self._reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reserved.bind(("127.0.0.1", 0))
        self.port = self._reserved.getsockname()[1]

    def _hand_over(self):
        for path in [self._home, *self._home.rglob("*")] if self._account else []:
            os.lchown(path, self._account["user"], self._account["group"])

    def _make_data(self, shared):
        template = shared / "postgres-template"
        with (shared / "postgres-lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if template.exists():
                shutil.copytree(template, self._data)
                self._hand_over()
                return
            (self._home / "password").write_text(PASSWORD)
            self._hand_over()
            command = [self._programs / "initdb", "-D", self._data, "-U", "pacer", "--no-sync"]
            # SCRAM is slow on purpose, and each query of a reader makes a connection.
            command += ["--auth=md5", "--pwfile=password", "--locale=C", "-E", "UTF8"]
            done = subprocess.run(
                command, cwd=self._home, capture_output=True, text=True, **self._account
            )
            assert done.returncode == 0, done.stderr
            shutil.copytree(self._data, template)

    def offer_tls(self, certificate, key):
        """From its next start on. It takes a key only from a file of its own account."""
        shutil.copy(certificate, self._data / "server.crt")
        Path(shutil.copy(key, self._data / "server.key")).chmod(0o600)
        self._hand_over()
        self._settings["ssl"] = "on"

    def url_of(self, database):
        return f"postgres://pacer:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    @property
    def log(self):
        return (self._home / "log").read_text(errors="replace")

    def _answers(self):
        assert self.process.poll() is None, self.log
        try:
            Session(self.url_of("postgres")).close()
        except ConnectionError:
            return False
        return True

    def start(self):
        """Leaves it running and answering, whatever state it was in."""
        self.thaw()
        if not self.process:
            command = [self._programs / "postgres", "-D", self._data, "-p", str(self.port)]
            command += [f"--{name}={value}" for name, value in self._settings.items()]
            with (self._home / "log").open("ab") as log:
                self.process = subprocess.Popen(
                    command, cwd=self._home, stdout=log, stderr=log, **self._account
                )
            wait_for(self._answers, "PostgreSQL to start", every=0.05)
        return self

    def stop(self, crash=False):
        """With `crash` it writes nothing more, and has to recover at its next start."""
        self.thaw()
        if self.process:
            self.process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self.process.wait(PATIENCE)
            self.process = None

    def restart(self, crash=False):
        self.stop(crash)
        return self.start()

    def freeze(self):
        """Connections stay open and new ones are accepted, but nothing is answered."""
        freeze(self.process)  # first, so that it starts no more children
        children = children_of(self.process)
        for child in children:
            os.kill(child, signal.SIGSTOP)
        self._frozen = [*children, self.process.pid]

    def thaw(self):
        for pid in self._frozen:
            os.kill(pid, signal.SIGCONT)
        self._frozen = []

    def create_database(self):
        name = f"test_{next(self._numbers)}"
        with Session(self.url_of("postgres")) as session:
            session.query(f"CREATE DATABASE {name}")
        return Database(self, name)

    def empty_database(self):
        """The same one each time, since a new one is 300 files to make and to delete."""
        self._reused = self._reused or self.create_database()
        self._reused.query(
            "SET client_min_messages = error;"
            "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity"
            " WHERE datname = current_database() AND pid <> pg_backend_pid();"
            "DROP SCHEMA IF EXISTS pacer CASCADE"
        )
        return self._reused

    def close(self):
        self.stop(crash=True)
        self._reserved.close()
        shutil.rmtree(self._home)


class Database:
    """One database at `server`, which a test may stop, freeze and restart."""

    def __init__(self, server, name):
        self.server, self.name, self.url = server, name, server.url_of(name)

    def connect(self):
        """A Session that finds pacer's tables."""
        session = Session(self.url)
        session.query("SET search_path = pacer")
        return session

    def query(self, sql):
        with self.connect() as session:
            return session.query(sql)

    def number(self, sql):
        return int(self.query(sql)[0][0])


@pytest.fixture(scope="session")
def postgres_server(tmp_path_factory):
    """One for each of pytest's processes, in which tests run one after another."""
    base = tmp_path_factory.getbasetemp()
    server = Server(base.parent if "PYTEST_XDIST_WORKER" in os.environ else base)
    with contextlib.closing(server):
        yield server.start()


@pytest.fixture
def postgres(postgres_server):
    """An empty Database."""
    yield postgres_server.start().empty_database()
    postgres_server.start()
