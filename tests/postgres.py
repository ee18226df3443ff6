"""A real PostgreSQL of the tests' own: a temporary cluster on a free loopback port."""

import itertools
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest

# PostgreSQL refuses to run as root.
OWNER = "postgres" if os.geteuid() == 0 else None


def find_program(name):
    """Debian keeps the server's programs off the PATH."""
    folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    return shutil.which(name, path=os.pathsep.join([*map(str, folders), os.environ["PATH"], "/usr/sbin"]))


def require_program(name, package):
    if find_program(name) is None:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"{name} is not installed (Debian's package {package})")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Postgres:
    def __init__(self, folder, fsync):
        self.folder, self.port, self.password = folder, free_port(), secrets.token_hex(12)
        self._numbers = itertools.count(1)
        (folder / "password").write_text(self.password)
        self._run("initdb", "-U", "tester", "-A", "scram-sha-256", "--pwfile=password", "-E", "UTF8", "-N")
        with (folder / "data/postgresql.conf").open("a") as settings:
            settings.write(f"port = {self.port}\nlisten_addresses = '127.0.0.1'\n")
            settings.write(f"unix_socket_directories = ''\nmax_connections = 200\nfsync = {fsync}\n")

    def _run(self, program, *arguments):
        command = [find_program(program), "-D", "data", *arguments]
        done = subprocess.run(command, cwd=self.folder, user=OWNER, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{program} failed: {done.stdout}{done.stderr}")

    @property
    def running(self):
        return (self.folder / "data/postmaster.pid").exists()

    def start(self):
        self._run("pg_ctl", "start", "-l", "log")

    def stop(self):
        self._run("pg_ctl", "stop", "-m", "fast")

    def kill(self):
        """Stop as a crash does: the next start recovers from the write-ahead log."""
        self._run("pg_ctl", "stop", "-m", "immediate")

    def restart(self):
        self.stop()
        self.start()

    def url(self, database="postgres"):
        return f"postgresql://tester:{self.password}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """The URL of a new, empty database."""
        name = f"test{next(self._numbers)}"
        execute(self.url(), f"CREATE DATABASE {name}")
        return self.url(name)


def execute(url, statement, parameters=None):
    """Run one statement on a connection of its own, and return its rows."""
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement, parameters)
        return cursor.fetchall() if cursor.description else []


@contextmanager
def running_postgres(fsync=True):
    # Not under pytest's tmp_path, which the server's user may not enter.
    with tempfile.TemporaryDirectory(prefix="elsewhen-postgres-") as folder:
        if OWNER:
            shutil.chown(folder, OWNER)
        server = Postgres(Path(folder), fsync)
        server.start()
        try:
            yield server
        finally:
            if server.running:
                server.kill()


@contextmanager
def running_pooler(server, url):
    """PgBouncer in transaction mode, with two connections for all its clients. Yields its URL."""
    port = free_port()
    (server.folder / "users").write_text(f'"tester" "{server.password}"')
    (server.folder / "pooler.ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={server.port}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\ndefault_pool_size = 2\n"
        "server_round_robin = 1\nlog_connections = 0\nlog_disconnections = 0\n"
    )
    command = [find_program("pgbouncer"), "pooler.ini"]
    with subprocess.Popen(
        command, cwd=server.folder, user=OWNER, stderr=subprocess.PIPE, text=True
    ) as pooler:
        try:
            assert any("process up" in line for line in pooler.stderr)
            yield url.replace(f":{server.port}/", f":{port}/")
        finally:
            pooler.kill()


@pytest.fixture(scope="session")
def postgres():
    """The server. A test may stop, kill or restart it."""
    require_program("initdb", "postgresql")
    with running_postgres(fsync=False) as server:  # Only a power cut needs it, and it makes recovery slow.
        yield server


@pytest.fixture
def postgres_url(postgres):
    """An empty database for this test alone."""
    if not postgres.running:
        postgres.start()
    return postgres.new_database()
