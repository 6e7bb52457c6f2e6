"""A judge's SQLite ledger: every paid reply, every run and every step."""

import sqlite3
from pathlib import Path
from typing import Any, Self

from optimizer.errors import InputError
from optimizer.records import Run, Spend, Step

VERSION = 1


def m001_tables(db: Any) -> None:
    db.execute(
        """create table calls (scope text, key text, role text, subject text, text text, finish text,
        input_tokens integer, output_tokens integer, cost real, primary key (scope, key))"""
    )
    # Running totals, so that nothing has to scan a million calls.
    db.execute(
        """create table spend (scope text, role text, calls integer default 0, input_tokens integer default 0,
        output_tokens integer default 0, cost real default 0, unpriced integer default 0,
        open_calls integer default 0, open_cost real default 0, primary key (scope, role))"""
    )
    db.execute("create table runs (id integer primary key, record text)")
    db.execute("create table steps (run integer, number integer, record text, primary key (run, number))")
    db.execute("pragma user_version = 1")


def _migrate(connection: sqlite3.Connection, path: Path) -> None:
    # Imported here: `status` has no time for them.
    import sqlite_utils
    from filelock import FileLock

    migrations, db = sqlite_utils.Migrations("ledger"), sqlite_utils.Database(connection)
    migrations()(m001_tables)
    with FileLock(path.with_suffix(".lock")):
        db.enable_wal()
        migrations.apply(db)


class Ledger:
    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.sql = sqlite3.connect(path, timeout=30, check_same_thread=False)
        try:
            version = self.sql.execute("pragma user_version").fetchone()[0]
        except sqlite3.DatabaseError as error:
            raise InputError(f"{path}: {error}. Move it aside to start a new ledger.") from None
        if version > VERSION:
            self.sql.close()
            raise InputError(f"{path}: written by a newer judge-optimizer. Upgrade to open it.")
        if version < VERSION:
            _migrate(self.sql, path)
        self.sql.execute("pragma synchronous = normal")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.sql.close()

    def reply(self, scope: str, key: str) -> tuple[Any, ...] | None:
        query = "select text, finish, input_tokens, output_tokens, cost from calls where scope=? and key=?"
        row: tuple[Any, ...] | None = self.sql.execute(query, (scope, key)).fetchone()
        return row

    def hold(self, scope: str, role: str, calls: int, cost: float) -> None:
        """Note a call before it is sent (or take the note back), so that a kill cannot hide its cost."""
        with self.sql:
            self.sql.execute(
                """insert into spend (scope, role, open_calls, open_cost) values (?, ?, ?, ?) on conflict do
                update set open_calls = open_calls + excluded.open_calls,
                open_cost = open_cost + excluded.open_cost""",
                (scope, role, calls, cost),
            )

    def store(
        self, scope: str, key: str, role: str, subject: str, reply: tuple[Any, ...], held: float
    ) -> None:
        _, _, input_tokens, output_tokens, cost = reply
        with self.sql:
            self.sql.execute(
                "insert or replace into calls values (?,?,?,?,?,?,?,?,?)", (scope, key, role, subject, *reply)
            )
            self.sql.execute(
                """update spend set calls = calls + 1, input_tokens = input_tokens + ?,
                output_tokens = output_tokens + ?, cost = cost + ?, unpriced = unpriced + ?,
                open_calls = open_calls - 1, open_cost = open_cost - ? where scope=? and role=?""",
                (input_tokens, output_tokens, cost or 0, cost is None, held, scope, role),
            )

    def forget(self, scope: str, key: str) -> None:
        """Stop reusing a reply. It stays on record under another scope, and stays paid for."""
        with self.sql:
            self.sql.execute(
                "update calls set scope = scope || '/' || rowid where scope=? and key=?", (scope, key)
            )

    def spend(self, scope: str, role: str) -> Spend:
        cursor = self.sql.execute("select * from spend where scope=? and role=?", (scope, role))
        names = [column[0] for column in cursor.description]
        return Spend(**dict(zip(names, cursor.fetchone() or (), strict=False)))

    def runs(self) -> list[Run]:
        return [
            Run.model_validate_json(r) for (r,) in self.sql.execute("select record from runs order by id")
        ]

    def save_run(self, run: Run) -> None:
        with self.sql:
            self.sql.execute("insert or replace into runs values (?, ?)", (run.id, run.model_dump_json()))

    def steps(self, run: int) -> list[Step]:
        rows = self.sql.execute("select record from steps where run=? order by number", (run,))
        return [Step.model_validate_json(record) for (record,) in rows]

    def save_step(self, run: int, step: Step) -> None:
        """Store a step as the run's latest."""
        with self.sql:
            self.sql.execute("delete from steps where run=? and number>=?", (run, step.number))
            self.sql.execute("insert into steps values (?, ?, ?)", (run, step.number, step.model_dump_json()))
