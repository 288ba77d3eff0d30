"""A cache entry is true to its key, and an address means one thing."""

import os
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_modules import sources
from data_modules.errors import DataError
from data_modules.images.module import ImageDataModule
from data_modules.labelled.module import LabelledDataModule
from data_modules.secrets import pinned, redact_urls, without_signature
from data_modules.text.corpus import CorpusDataModule
from tests.helpers.data import pictures, write_folder, write_reviews, write_topics
from tests.helpers.servers import web_server


def write_images(path, count):
    np.save(path, pictures(count))
    return path


KINDS = {
    "images": (ImageDataModule, "x.npy", write_images),
    "labelled": (LabelledDataModule, "x.csv", write_reviews),
    "corpus": (CorpusDataModule, "x.txt", write_topics),
}


def entries(home):
    """Without those of splits that the data doesn't have, which hold no examples."""
    found = [path for path in home.glob("cache/*/*") if path.is_dir() and path.parent.name != "fingerprints"]
    return [entry for entry in found if all(file.stat().st_size for file in entry.iterdir())]


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_replaced_after_its_hashing_leaves_no_entry(tmp_path, home, kind):
    module, name, write = KINDS[kind]
    data = module(write(tmp_path / name, 40))
    data.fingerprints()
    write(tmp_path / name, 60)
    with pytest.raises(DataError, match="changed while it was being read"):
        data.prepare_data()
    assert not entries(home)


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_replaced_during_its_preparation_leaves_no_entry(tmp_path, home, kind):
    module, name, write = KINDS[kind]
    path = write(tmp_path / name, 40)
    check = sources.Source.require_unchanged

    def replace_after_checking(source):
        check(source)
        write(path, 60)

    with (
        mock.patch.object(sources.Source, "require_unchanged", replace_after_checking),
        pytest.raises(DataError, match="changed while it was being read"),
    ):
        module(path).prepare_data()
    assert not entries(home)
    module(path).prepare_data()
    assert entries(home)


@pytest.fixture
def alternating(tmp_path):
    """A server whose file depends on more than its path, under one ETag and at one length."""
    contents = []
    for count in (3, 5):
        folder = write_folder(tmp_path / str(count), pictures(count))
        contents.append(Path(shutil.make_archive(folder, "tar", folder)).read_bytes().ljust(60_000, b"\0"))
    served = {}
    with web_server(lambda _: (served["content"], {"ETag": '"same"'}), ranges=True) as server:

        def url(query, which):
            served["content"] = contents[which]
            return f"{server}/x.tar?{query}"

        yield url


@pytest.mark.parametrize("cache", [True, False])
def test_urls_that_differ_in_their_query_share_nothing(alternating, cache):
    def read(which):
        data = ImageDataModule(alternating(f"id=file{which}", which), cache=cache)
        real = data.real_images()
        return data.fingerprint, len(real.remembered("pixels", lambda: next(real.pages(None))))

    fingerprints, counts = zip(read(0), read(1), strict=True)
    assert fingerprints[0] != fingerprints[1]
    assert counts == (3, 5)


@pytest.mark.parametrize("cache", [True, False])
@pytest.mark.parametrize(
    "signed", ["X-Amz-Date={0}&X-Amz-Signature={0}", "Expires={0}&Signature={0}", "se={0}&sp=r&sig={0}"]
)
def test_a_freshly_signed_link_is_the_same_data(alternating, cache, signed):
    links = [alternating("id=7&" + signed.format(day), 0) for day in ("monday", "friday")]
    assert len({ImageDataModule(link, cache=cache).fingerprint for link in links}) == 1


def test_a_recorded_address_finds_its_own_copy_and_holds_no_secret(alternating):
    recorded = [ImageDataModule(alternating(f"key=secret{n}", n)).source.recorded_address for n in (0, 1)]
    assert not any("secret" in address for address in recorded)
    assert [redact_urls(address) for address in recorded] == recorded
    again = [ImageDataModule(address) for address in recorded]
    assert [data.count for data in again] == [3, 5]
    assert [data.source.recorded_address for data in again] == recorded


def test_a_recorded_address_without_its_copy_asks_for_the_url(alternating, home):
    recorded = ImageDataModule(alternating("key=secret", 0)).source.recorded_address
    shutil.rmtree(home / "cache" / "downloads")
    with pytest.raises(DataError, match="pass the whole URL again"):
        ImageDataModule(recorded).prepare_data()


def test_a_plain_address_is_recorded_as_it_is(tmp_path):
    path = write_images(tmp_path / "x.npy", 2)
    assert ImageDataModule(path).source.recorded_address == str(path)


VALUES = st.text("abcxyz789", min_size=1, max_size=8)


@given(VALUES, VALUES, VALUES)
def test_only_a_signature_is_left_out_of_a_links_identity(first, second, signature):
    links = [f"https://host/x.zip?id={each}&Signature={signature}{n}" for n, each in enumerate([first, second])]
    assert (without_signature(links[0]) == without_signature(links[1])) == (first == second)
    assert pinned(pinned(links[0], "0" * 64), "1" * 64) == f"https://host/x.zip?id=***&Signature=***#content={'1' * 16}"


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("named", ["the pipe", "its folder", "a glob", "a link to a device"])
def test_a_pipe_or_a_device_is_refused_without_being_opened(tmp_path, kind, named):
    module, name, _ = KINDS[kind]
    path = tmp_path / "d" / name
    path.parent.mkdir()
    if named == "a link to a device":
        path.symlink_to(os.devnull)
    else:
        os.mkfifo(path)
    address = {"its folder": path.parent, "a glob": path.parent / "x.*"}.get(named, path)
    with pytest.raises(DataError, match="is a pipe or a device"):
        module(address).prepare_data()
