import shutil
import tarfile
from pathlib import Path

import pytest

from data_modules.archives import open_archive
from data_modules.errors import DataError
from tests.helpers.servers import web_server

FILES = {"b/2.txt": b"two", "a/1.txt": b"one" * 1000, "empty.txt": b""}
FORMATS = ["zip", "tar", "gztar", "bztar", "xztar"]


def packed(folder, kind):
    for name, content in FILES.items():
        (folder / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "in" / name).write_bytes(content)
    return Path(shutil.make_archive(folder / "x", kind, folder / "in"))


def contents(archive, names):
    return {name: file.read() for name, file in archive.members(names)}


@pytest.mark.parametrize("kind", FORMATS)
def test_an_archive_gives_its_files_or_some_of_them(tmp_path, kind):
    path = packed(tmp_path, kind)
    with web_server(lambda _: path.read_bytes(), ranges=True) as server:
        for place in (str(path), f"{server}/{path.name}"):
            archive = open_archive(path.name, place)
            assert sorted(archive.names) == sorted(FILES)
            assert contents(archive, archive.names) == FILES
            assert contents(archive, ["b/2.txt"]) == {"b/2.txt": b"two"}


def test_a_tar_is_read_in_its_own_order_and_a_later_copy_replaces_an_earlier(tmp_path):
    with tarfile.open(tmp_path / "x.tgz", "w:gz") as tar:
        for name, content in [("b", "old"), ("c", "c"), ("a", "a"), ("b", "new")]:
            (tmp_path / name).write_text(content)
            tar.add(tmp_path / name, name)
    archive = open_archive("x.tgz", str(tmp_path / "x.tgz"))
    assert list(contents(archive, ["a", "b", "c"]).items()) == [("c", b"c"), ("a", b"a"), ("b", b"new")]


@pytest.mark.parametrize("name", ["x.zip", "x.tar.gz"])
def test_a_damaged_archive_is_named(tmp_path, name):
    (tmp_path / name).write_bytes(b"no archive")
    with pytest.raises(DataError, match=f"Can't read {name}"):
        _ = open_archive(name, str(tmp_path / name)).names
