"""The SQLite file of the embedded store. It is made whole or not at all, mends itself, and moves with its home."""

import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit
from uuid import uuid4

from data_modules.cache import HOME_MARKER, home
from data_modules.console import say
from pipelines.errors import UsageError
from pipelines.tracking.run import BOOKMARK, Run

EXPERIMENT_KIND = ("mlflow.experimentKind", "custom_model_development")  # the tag of those that Tercet makes
CHECKED_BYTES = 50_000_000  # reading all of a larger file would slow every command down

_LOCATIONS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)
_DAMAGE = ("SQLITE_NOTADB", "SQLITE_CORRUPT", "SQLITE_ERROR")  # the last is a missing table; a full disk is none


def path() -> Path:
    return home() / "mlflow.db"


def address(file: Path) -> str:
    return f"sqlite:///{quote(str(file), safe='/ :')}"


def artifact_root() -> str:
    return (home() / "artifacts").as_uri()


def make_ready(suspect: bool = False) -> bool:
    """Whether it had to be made anew. A `suspect` file is checked whatever its size. The caller holds the lock."""
    is_new = not _is_sound(suspect)
    if is_new:
        _rebuild()
    _follow_the_home()
    _deliver_lost_runs_again()
    return is_new


def deleted(runs: list[Run]) -> set[str]:
    """The ids of those that were deleted in MLflow, or purged since. It spares the import of MLflow."""
    delivered = {run.id for run in runs if (run.folder / BOOKMARK).exists()}
    try:
        stages = _of_each_run("lifecycle_stage")
    except sqlite3.Error:
        return set()
    purged = filter(_is_purged, delivered - stages.keys())
    return {run.id for run in runs if stages.get(run.id) == "deleted"}.union(purged)


def create(file: Path) -> None:
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    SqlAlchemyStore(address(file), artifact_root()).engine.dispose()


@contextmanager
def _opened(file: Path) -> Iterator[sqlite3.Connection]:
    """As one transaction."""
    with closing(sqlite3.connect(f"{file.as_uri()}?mode=rw", timeout=60, uri=True)) as connection, connection:
        yield connection


def _is_sound(suspect: bool) -> bool:
    from mlflow.store.db.utils import _get_latest_schema_revision

    if not path().exists():
        return False
    try:
        with _opened(path()) as database:
            schema = database.execute("SELECT version_num FROM alembic_version").fetchall()
            is_trusted = path().stat().st_size > CHECKED_BYTES and not suspect
            is_whole = is_trusted or database.execute("PRAGMA quick_check").fetchall() == [("ok",)]
    except sqlite3.Error as error:
        if error.sqlite_errorname.startswith(_DAMAGE):
            return False
        raise
    return is_whole and schema == [(_get_latest_schema_revision(),)]


def _rebuild() -> None:
    for abandoned in home().glob(".mlflow.*"):
        abandoned.unlink()
    draft = home() / f".mlflow.{uuid4().hex[:8]}.db"
    create(draft)
    is_complete = False
    if path().exists() and path().stat().st_size:
        kept = home() / f"mlflow.{time.strftime('%Y%m%d-%H%M%S')}.db"
        shutil.copyfile(path(), kept)
        is_complete = _copy_rows(kept, draft)
        loss = "" if is_complete else " Some of what was done in MLflow, such as registering, may be only in there."
        say(f"Rebuilding {path()}, which is damaged or of another MLflow version. The old one is {kept.name}.{loss}")
    if not is_complete:
        for run in Run.all():
            _deliver_again(run)
    Path(f"{path()}-journal").unlink(missing_ok=True)
    draft.replace(path())


def _copy_rows(old: Path, new: Path) -> bool:
    """The journals lack the registry, and what was renamed or deleted. Whether all could be copied."""
    with _opened(new) as database:
        tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name != 'alembic_version'")
        names = [name for (name,) in tables]
    lost = [name for name in names if not _copy_table(old, new, name)]
    with _opened(new) as database:
        if "latest_metrics" in lost:  # which MLflow fills only from points that it doesn't have
            database.execute("DELETE FROM metrics")
        while orphans := database.execute("PRAGMA foreign_key_check").fetchall():  # of a table that was lost
            for table, row, *_ in orphans:
                database.execute(f'DELETE FROM "{table}" WHERE rowid = ?', [row])
    return not lost


def _copy_table(old: Path, new: Path, table: str) -> bool:
    with suppress(sqlite3.Error), _opened(new) as database:
        database.execute("ATTACH ? AS old", [str(old)])
        theirs = _columns(database, table, "old")
        columns = ", ".join(f'"{name}"' for name in _columns(database, table, "main") if name in theirs)
        if columns:
            database.execute(f'REPLACE INTO main."{table}" ({columns}) SELECT {columns} FROM old."{table}"')
        return True
    return False


def _columns(database: sqlite3.Connection, table: str, schema: str) -> list[str]:
    return [name for (name,) in database.execute("SELECT name FROM pragma_table_info(?, ?)", [table, schema])]


def _follow_the_home() -> None:
    """MLflow stores absolute paths, which would lead back to where the home was moved or copied from."""
    root = artifact_root()
    with _opened(path()) as database:
        locations = database.execute(
            "SELECT DISTINCT artifact_location FROM experiments LEFT JOIN experiment_tags USING (experiment_id) "
            "WHERE (key = ? AND value = ?) OR experiment_id = 0",
            EXPERIMENT_KIND,
        )
        for old in [location for (location,) in locations if _is_in_another_home(location)]:
            _replace_prefix(database, old, root)
            _replace_prefix(database, str(as_path(old)), str(as_path(root)))
        # MLflow's own default is a folder in whichever one it was first started from.
        if database.execute(
            "SELECT 1 FROM experiments WHERE experiment_id = 0 AND artifact_location != ?", [root]
        ).fetchall():
            database.execute("UPDATE experiments SET artifact_location = ? WHERE experiment_id = 0", [root])


def _is_in_another_home(location: str) -> bool:
    if not (location.startswith("file:") and location.endswith("/artifacts")):
        return False
    other = as_path(location).parent
    try:
        return other.resolve() != home().resolve() and (
            (other / HOME_MARKER).exists() or not as_path(location).exists()
        )
    except PermissionError:  # it was copied from another user's
        return True


def as_path(location: str) -> Path:
    return Path(unquote(urlsplit(location).path))


def _replace_prefix(database: sqlite3.Connection, old: str, new: str) -> None:
    for table, column in _LOCATIONS:
        database.execute(
            f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
            f"WHERE substr({column} || '/', 1, length(:old) + 1) = :old || '/'",
            {"old": old, "new": new},
        )


def _deliver_lost_runs_again() -> None:
    """The file may have been replaced by an empty one, or by an earlier copy."""
    delivered = [Run(bookmark.parent) for bookmark in home().glob(f"*/{BOOKMARK}")]
    statuses = _of_each_run("status")
    for run in delivered:
        with suppress(UsageError):  # its record is damaged
            is_missing = run.id not in statuses and not _is_purged(run.id)
            is_behind = statuses.get(run.id, "FINISHED") != "FINISHED" and run.record.status == "FINISHED"
            if is_missing or is_behind:
                _deliver_again(run)


def _deliver_again(run: Run) -> None:
    if not run.record.store:
        (run.folder / BOOKMARK).unlink(missing_ok=True)


def _of_each_run(column: str) -> dict[str, str]:
    with _opened(path()) as database:
        return dict(database.execute(f"SELECT run_uuid, {column} FROM runs"))


def _is_purged(identity: str) -> bool:
    """Of a run that the database lacks. `mlflow gc` removes its artifacts too."""
    return not (home() / "artifacts" / identity / "artifacts").exists()
