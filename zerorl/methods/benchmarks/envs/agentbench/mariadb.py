"""A MariaDB server of our own, which listens only on a socket in a private folder."""

import getpass
import os
import resource
import secrets
import shutil
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from zerorl.extend import ZerorlError

STATEMENT_SECONDS = 10
START_SECONDS = 60
MAX_FILE_BYTES = 2**28
MAX_ROWS = 200
_SETTINGS = (
    "--skip-networking",
    "--skip-log-bin",
    "--local-infile=0",
    "--max-allowed-packet=1M",
    "--max-session-mem-used=256M",
    "--innodb-buffer-pool-size=16M",
    "--innodb-log-file-size=8M",
    "--innodb-flush-log-at-trx-commit=0",
    "--aria-pagecache-buffer-size=8M",
    "--key-buffer-size=1M",
    # The rest are the defaults of MySQL 8, on which AgentBench's labels and hashes were made.
    "--character-set-server=utf8mb4",
    "--collation-server=utf8mb4_unicode_520_nopad_ci",
    "--group-concat-max-len=1024",
    # Strict mode is left out: there MariaDB refuses an UPDATE that compares text with a number, and MySQL does not.
    "--sql-mode=ONLY_FULL_GROUP_BY,NO_ZERO_IN_DATE,NO_ZERO_DATE,ERROR_FOR_DIVISION_BY_ZERO",
)


class SqlError(Exception):
    """The server refused a statement, or it ran for too long."""


class MariaDB:
    """The agent's account may read and change one table's rows. It cannot reach files or the server's settings."""

    def __init__(self) -> None:
        if not find_spec("pymysql"):
            raise ZerorlError("The DB tasks need PyMySQL. Run pip install 'zerorl[agentbench]'.")
        self.server_program, self.installer = _program("mariadbd"), _program("mariadb-install-db")
        self.process: subprocess.Popen[bytes] | None = None

    def load(self, name: str, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        """Empty the database but for one table of text. A server that has died is first replaced."""
        if not self.process or self.process.poll() is not None:
            self._start()
        with closing(self._connect("root")) as connection, connection.cursor() as cursor:
            for statement in (
                "KILL USER agent",
                "DROP USER IF EXISTS agent@localhost",  # The last agent may have changed its password.
                "DROP DATABASE IF EXISTS task",
                "CREATE DATABASE task",
                "CREATE USER agent@localhost",
                # No task needs more. With CREATE or ALTER, a table's files could be put in any folder.
                "GRANT SELECT, INSERT, UPDATE, DELETE ON task.* TO agent@localhost",
                f"CREATE TABLE task.{quoted(name)} ({', '.join(f'{quoted(column)} TEXT' for column in columns)})",
            ):
                cursor.execute(statement)
            for row in rows:
                cursor.execute(f"INSERT INTO task.{quoted(name)} VALUES {connection.escape(tuple(map(str, row)))}")

    def execute(self, statement: str) -> list[tuple[Any, ...]]:
        """The first `MAX_ROWS` rows of one statement, run as the agent on a connection of its own."""
        import pymysql

        try:
            with closing(self._connect("agent", "task")) as connection:
                cursor = connection.cursor(pymysql.cursors.SSCursor)
                try:
                    cursor.execute(statement.encode(errors="replace"))
                    return list(cursor.fetchmany(MAX_ROWS))
                finally:
                    if connection._result:  # PyMySQL has no public way to leave the rest of a result unread.
                        connection._result.unbuffered_active = False
        except pymysql.MySQLError as error:
            self._stop_agent()
            is_late = "timed out" in str(error)
            reason = f"the statement ran for more than {STATEMENT_SECONDS} s" if is_late else str(error.args[-1])
            raise SqlError(reason) from error

    def close(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None
            self.folder.cleanup()

    def _stop_agent(self) -> None:
        """End whatever the agent still has running. If the server is gone, that is no fault of a statement."""
        import pymysql

        try:
            with closing(self._connect("root")) as connection:
                connection.cursor().execute("KILL USER agent")
        except pymysql.MySQLError:
            raise ZerorlError("the database server has stopped") from None

    def _connect(self, user: str, database: str | None = None) -> Any:
        import pymysql

        return pymysql.connect(
            unix_socket=f"{self.folder.name}/socket",
            user=user,
            password=self.password if user == "root" else "",
            database=database,
            autocommit=True,
            collation="utf8mb4_unicode_520_nopad_ci",
            read_timeout=STATEMENT_SECONDS if user == "agent" else START_SECONDS,
            ssl_disabled=True,
        )

    def _start(self) -> None:
        import pymysql

        self.close()
        self.folder, self.password = tempfile.TemporaryDirectory(prefix="db-"), secrets.token_hex()
        folder = Path(self.folder.name)
        (folder / "setup.sql").write_text(f"ALTER USER root@localhost IDENTIFIED BY '{self.password}';\n")
        common = ["--no-defaults", f"--datadir={folder}/data", f"--tmpdir={folder}", *_SETTINGS]
        common += [f"--user={getpass.getuser()}"] if os.getuid() == 0 else []
        with (folder / "log").open("wb") as log:
            options: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            subprocess.run(
                [self.installer, *common, "--auth-root-authentication-method=normal", "--skip-test-db"], **options
            )
            self.process = subprocess.Popen(
                [self.server_program, *common, f"--socket={folder}/socket", f"--init-file={folder}/setup.sql"],
                preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (MAX_FILE_BYTES, MAX_FILE_BYTES)),
                **options,
            )
        deadline = time.monotonic() + START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(pymysql.OperationalError):
                return self._connect("root").close()
            time.sleep(0.05)
        errors = [line for line in (folder / "log").read_text(errors="replace").splitlines() if "ERROR" in line]
        self.close()
        raise ZerorlError(f"MariaDB did not start: {errors[0] if errors else 'it gave no reason'}")


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def _program(name: str) -> str:
    if not (found := shutil.which(name) or shutil.which(name, path="/usr/sbin:/usr/libexec")):
        raise ZerorlError(f"The DB tasks need the program {name}. Install it, as with apt install mariadb-server-core.")
    return found
