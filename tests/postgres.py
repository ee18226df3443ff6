"""A real PostgreSQL of the tests' own: a temporary cluster on a free loopback port."""

import itertools
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest

# PostgreSQL refuses to run as root.
OWNER = "postgres" if os.geteuid() == 0 else None

EMPTY = """DO $$ DECLARE name text; BEGIN
    PERFORM pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE datname = 'postgres' AND pid <> pg_backend_pid();
    FOR name IN SELECT nspname FROM pg_namespace WHERE nspname !~ '^pg_|^information_schema$' LOOP
        EXECUTE format('DROP SCHEMA %I CASCADE', name);
    END LOOP;
    CREATE SCHEMA public;
END $$"""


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
        options = ["-U", "tester", "-A", "scram-sha-256", "--pwfile=password", "-E", "UTF8", "--no-sync"]
        self._launch("initdb", *options)
        assert self._process.wait() == 0, (folder / "log").read_text()
        with (folder / "data/postgresql.conf").open("a") as settings:
            settings.write(f"port = {self.port}\nlisten_addresses = '127.0.0.1'\n")
            settings.write(f"unix_socket_directories = ''\nmax_connections = 200\nfsync = {fsync}\n")

    def _launch(self, program, *arguments):
        """Not through pg_ctl, whose server would outlive a test run that is interrupted or timed out."""
        with (self.folder / "log").open("w") as log:
            command = [find_program(program), "-D", "data", *arguments]
            self._process = subprocess.Popen(command, cwd=self.folder, user=OWNER, stdout=log, stderr=log)

    @property
    def running(self):
        return self._process.poll() is None

    def start(self):
        self._launch("postgres")
        while psycopg.pq.PGconn.ping(self.url().encode()) != psycopg.pq.Ping.OK:
            assert self.running, (self.folder / "log").read_text()
            time.sleep(0.02)

    def stop(self):
        self._process.send_signal(signal.SIGINT)
        self._process.wait()

    def kill(self):
        """Stop as a crash does: the next start recovers from the write-ahead log."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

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
    """An empty database. Emptying one is much quicker than making one, and than deleting its files."""
    if not postgres.running:
        postgres.start()
    execute(postgres.url(), EMPTY)
    return postgres.url()
