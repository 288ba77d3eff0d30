import hashlib
import itertools
import os
import shutil
from pathlib import Path

import pytest
import torch

from data_modules.errors import BrokenOffError, DataError
from data_modules.images.module import ImageDataModule
from data_modules.remote import fetch
from data_modules.text.corpus import CorpusDataModule
from tests.helpers.data import numbers, pictures, take, write_folder, write_parquet
from tests.helpers.servers import web_server

IMAGES = pictures(12)


def versioned(content):
    return content, {"ETag": f'"{hashlib.sha1(content).hexdigest()}"'}


def packed(folder, suffix, images=IMAGES):
    if suffix == "parquet":
        return write_parquet(folder / "x.parquet", images).read_bytes()
    return Path(shutil.make_archive(folder / "x", suffix, write_folder(folder / "in", images))).read_bytes()


@pytest.mark.parametrize("suffix", ["zip", "tar", "parquet"])
@pytest.mark.parametrize(("cache", "ranges"), [(True, True), (False, True), (False, False)])
def test_a_url(tmp_path, home, suffix, cache, ranges):
    content = packed(tmp_path, suffix)
    with web_server(lambda path: versioned(content) if path == f"/x.{suffix}" else None, ranges) as server:
        data = ImageDataModule(f"{server}/x.{suffix}?token=abc", batch_size=12, cache=cache)
        assert set(numbers(torch.cat(take(data, 9)))) == set(range(12))
    assert data.summary().examples["train"] == 12
    assert (home / "cache" / "downloads").exists() == (cache or not ranges)


@pytest.mark.parametrize("headers", [versioned, lambda content: content])
def test_a_changed_url_is_fetched_again_and_an_unreachable_one_comes_from_the_cache(tmp_path, headers):
    served = {"/x.zip": headers(packed(tmp_path, "zip", IMAGES[:5]))}
    with web_server(served.get) as server:
        assert ImageDataModule(f"{server}/x.zip").count == 5
        served["/x.zip"] = headers(packed(tmp_path, "zip"))
        assert ImageDataModule(f"{server}/x.zip").count == 12
        assert ImageDataModule(f"{server}/x.zip").count == 12
        assert len(list(tmp_path.glob("home/cache/downloads/*/content"))) == 2
        with pytest.raises(DataError, match="answers 404"):
            ImageDataModule(f"{server}/y.zip").prepare_data()
    assert ImageDataModule(f"{server}/x.zip").count == 12
    with pytest.raises(DataError, match="Can't reach"):
        ImageDataModule(f"{server}/y.zip").prepare_data()


def test_an_expired_link_comes_from_the_cache(tmp_path):
    served = {"/x.zip": versioned(packed(tmp_path, "zip"))}
    with web_server(served.get) as server:
        assert ImageDataModule(f"{server}/x.zip?sig=a").count == 12
        served["/x.zip"] = b"expired", {"Status": 403}
        assert ImageDataModule(f"{server}/x.zip?sig=a").count == 12
        with pytest.raises(DataError, match="answers 403"):
            ImageDataModule(f"{server}/x.zip?sig=b").prepare_data()


@pytest.mark.parametrize("cache", [True, False])
@pytest.mark.parametrize("name", ["x.tar", "x.zip", "x.txt"])
def test_a_stream_that_breaks_off_is_tried_again_and_then_fails_resumably(name, cache, tmp_path, monkeypatch):
    monkeypatch.setattr("data_modules.remote.PAUSES", (0, 0))
    content, faults = b"a b\n" * 500 if name == "x.txt" else packed(tmp_path, name[2:]), []

    def read(server):
        if name == "x.txt":
            return CorpusDataModule(f"{server}/{name}", cache=cache).count == 1000
        data = ImageDataModule(f"{server}/{name}", batch_size=12, cache=cache)
        return set(numbers(torch.cat(take(data, 9)))) == set(range(12))

    with web_server(lambda _: versioned(content), ranges=True, breaks=lambda: faults and faults.pop()) as server:
        faults[:] = [True] * 100
        with pytest.raises(BrokenOffError, match=r"broke off 3 times.*tercet resume"):
            read(server)
        faults[:] = [True] * 3  # the first is the request for the headers
        assert read(server)
        assert not faults


def test_a_download_goes_on_from_where_it_broke_off(home, monkeypatch):
    monkeypatch.setattr("data_modules.remote.PAUSES", (0,))
    content, faults = os.urandom(5 * 2**20), [False, False, True, True, True]
    with web_server(lambda _: versioned(content), ranges=True, breaks=faults.pop) as server:
        with pytest.raises(BrokenOffError):
            fetch(f"{server}/x.zip", download=True)
        assert next(home.glob("cache/downloads/*.part")).stat().st_size > 2**21
        assert Path(fetch(f"{server}/x.zip", download=True)[1]).read_bytes() == content


@pytest.mark.parametrize("asked", ["7", "Thu, 01 Jan 1970 00:00:00 GMT", "soon"])
@pytest.mark.parametrize("refused", [0, 1], ids=["the first request", "the download"])
def test_a_rate_limit_is_waited_out(monkeypatch, refused, asked):
    pauses = []
    monkeypatch.setattr("time.sleep", pauses.append)
    requests = itertools.count()

    def answer(_):
        return (b"wait", {"Status": 429, "Retry-After": asked}) if next(requests) == refused else versioned(b"content")

    with web_server(answer) as server:
        assert Path(fetch(f"{server}/x.zip", download=True)[1]).read_bytes() == b"content"
    assert pauses == [7 if asked == "7" else 1]


@pytest.mark.parametrize("cache", [True, False])
@pytest.mark.parametrize(
    ("allowed", "asked", "message"), [(0, 0, "4 times"), (1, 0, "4 times"), (0, 7200, "120 minutes")]
)
def test_a_lasting_rate_limit_is_no_fault_of_the_datas(tmp_path, monkeypatch, cache, allowed, asked, message):
    monkeypatch.setattr("data_modules.remote.PAUSES", (0, 0, 0))
    content = packed(tmp_path, "zip")
    requests = itertools.count()

    def answer(_):
        return versioned(content) if next(requests) < allowed else (b"", {"Status": 429, "Retry-After": asked})

    with (
        web_server(answer, ranges=True) as server,
        pytest.raises(BrokenOffError, match=f"limiting requests.*{message}"),
    ):
        ImageDataModule(f"{server}/x.zip", cache=cache).prepare_data()
