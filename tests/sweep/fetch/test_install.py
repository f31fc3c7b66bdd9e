"""Transfers, pins and unpacking, on made-up items."""

import gzip
import hashlib
import json
import os
import random
import stat
import subprocess
import zipfile
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest

from hamo.sweep.fetch import contents, transfer, unpack
from hamo.sweep.fetch.install import install, record_of
from hamo.sweep.fetch.items import Download, FetchError, Item
from hamo.sweep.fetch.transfer import Network
from tests.sweep.fetch.mirror import zipped

NUMBERS = json.dumps(list(range(400_000))).encode()  # 3 MB, or six of gdown's chunks
MB = 2**20


def get(item, accept_copies=False):
    return install(item, Network(None, lambda _: nullcontext(lambda done, total: None)), accept_copies, print)


@pytest.fixture
def offer(mirror):
    def download(name, content):
        mirror.files[name] = content
        return Download(name, (f"{mirror.url}/{name}",), len(content), hashlib.sha256(content).hexdigest())

    return download


@pytest.fixture
def item(offer, tmp_path):
    inspect = partial(contents.listing, lambda value: isinstance(value, int), 400_000)
    return Item(tmp_path / "data" / "numbers.json", (offer("numbers.json", NUMBERS),), inspect)


@pytest.fixture
def packed(offer, tmp_path):
    def make(archive):
        build = partial(unpack.wheel, "root")
        return Item(tmp_path / "data" / "folder", (offer("folder.zip", archive),), lambda _: None, build)

    return make


def visible(folder):
    return sorted(path.name for path in folder.iterdir() if path.name != ".fetch")


def test_a_file_is_fetched_once_and_others_can_read_it(item, mirror):
    before = os.umask(0o022)
    try:
        assert get(item).fetched and not get(item).fetched
    finally:
        os.umask(before)
    assert item.path.read_bytes() == NUMBERS and len(mirror.asked) == 1
    assert stat.S_IMODE(item.path.stat().st_mode) == 0o644
    subprocess.run(["sha256sum", "--quiet", "-c", record_of(item)], cwd=item.path.parent, check=True)


def test_a_broken_transfer_goes_on_where_it_stopped(item, mirror):
    mirror.cuts["numbers.json"] = [MB]
    get(item)
    assert item.path.read_bytes() == NUMBERS and mirror.asked[-1] == ("numbers.json", MB)


def test_a_transfer_that_stays_broken_shows_nothing_and_the_next_fetch_finishes_it(item, mirror):
    mirror.cuts["numbers.json"] = [MB] * 3
    with pytest.raises(FetchError, match=r"broke off after 1\.0 MB"):
        get(item)
    assert visible(item.path.parent) == []
    get(item)
    assert item.path.read_bytes() == NUMBERS and mirror.asked[-1] == ("numbers.json", MB)
    assert not (item.path.parent / ".fetch" / "numbers.json").exists()


def test_a_server_that_cannot_resume_sends_the_file_again(item, mirror):
    mirror.ranges, mirror.cuts["numbers.json"] = False, [MB]
    get(item)
    assert item.path.read_bytes() == NUMBERS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (NUMBERS.replace(b"12345,", b"12346,"), "SHA-256 is not the pinned one"),
        (b"[1, 2]", "it has 2 entries, not 400,000"),
        (NUMBERS[:-9], "damaged"),
        (b"<html>Quota exceeded</html>", "damaged"),
        (b"", "damaged"),
    ],
    ids=["changed", "other", "short", "page", "empty"],
)
def test_a_wrong_download_is_refused_and_not_kept(item, mirror, content, message):
    mirror.files["numbers.json"] = content
    with pytest.raises(FetchError, match=message):
        get(item)
    assert visible(item.path.parent) == []
    mirror.files["numbers.json"] = NUMBERS
    assert get(item).difference is None


def test_a_copy_is_accepted_on_request_but_only_if_it_is_sound(item, mirror):
    mirror.files["numbers.json"] = NUMBERS[:-9]
    with pytest.raises(FetchError, match="damaged"):
        get(item, accept_copies=True)
    mirror.files["numbers.json"] = NUMBERS + b"\n"
    assert "SHA-256" in get(item, accept_copies=True).difference
    assert "SHA-256" in get(item).difference


def test_without_a_digest_the_count_is_the_pin(item, mirror):
    item = replace(item, downloads=(replace(item.downloads[0], sha256=None),))
    mirror.files["numbers.json"] = b"[1, 2]"
    with pytest.raises(FetchError, match="2 entries"):
        get(item)
    mirror.files["numbers.json"] = NUMBERS
    assert get(item).difference is None
    item.path.write_bytes(NUMBERS.replace(b"12345,", b"12346,"))
    with pytest.raises(FetchError, match="changed since it was fetched"):
        get(item)


def test_later_addresses_stand_in_for_dead_or_wrong_ones(item, mirror):
    mirror.files["wrong"] = b"[1]"
    addresses = tuple(f"{mirror.url}/{name}" for name in ("gone", "wrong", "numbers.json"))
    get(replace(item, downloads=(replace(item.downloads[0], addresses=addresses),)))
    assert item.path.read_bytes() == NUMBERS
    assert [name for name, _ in mirror.asked] == ["gone", "wrong", "numbers.json"]


def test_a_download_is_bounded_by_its_size_and_by_the_disk(item, mirror, monkeypatch):
    mirror.files["numbers.json"] = NUMBERS * 9
    with pytest.raises(FetchError, match="far more than this file holds"):
        get(item)
    mirror.files["numbers.json"] = NUMBERS
    monkeypatch.setattr(transfer.shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(FetchError, match=r"the disk has room for 1\.0 kB"):
        get(item)


def test_a_file_saved_again_is_used_as_it_is(item, mirror):
    item.path.parent.mkdir()
    item.path.write_bytes(saved := b"\xef\xbb\xbf" + NUMBERS.replace(b", ", b",\r\n") + b"\r\n\r\n")
    assert not get(item).fetched
    assert item.path.read_bytes() == saved and not mirror.asked and os.listdir(item.path.parent) == ["numbers.json"]  # noqa: PTH208


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"[1, 2", "not the JSON"),
        (b"", "not the JSON"),
        ("[1]".encode("utf-16"), "not UTF-8"),
        (b'[1, "x"]', "entry 2"),
    ],
)
def test_a_damaged_file_is_named_and_left_alone(item, mirror, content, message):
    item.path.parent.mkdir()
    item.path.write_bytes(content)
    with pytest.raises(FetchError, match=f"{message}.*Move it away"):
        get(item)
    assert item.path.read_bytes() == content and not mirror.asked


def test_a_link_to_nothing_is_left_alone(item):
    item.path.parent.mkdir()
    item.path.symlink_to("unmounted")
    with pytest.raises(FetchError, match="link to nothing"):
        get(item)
    assert item.path.is_symlink()


def link(name):
    entry = zipfile.ZipInfo(name)
    entry.external_attr = (stat.S_IFLNK | 0o777) << 16
    return entry


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("root/../../../../../escaped", "unsafe path"),
        ("{tmp}/escaped", "unsafe path"),
        ("root\\..\\escaped", "unsafe path"),
        ("root/two\nlines", "unsafe path"),
        (link("root/escaped"), "a link"),
    ],
)
def test_an_unsafe_archive_is_refused_whole(packed, tmp_path, name, message):
    item = packed(zipped({"root/fine": "x", name.format(tmp=tmp_path) if isinstance(name, str) else name: "x"}))
    with pytest.raises(FetchError, match=message):
        get(item)
    assert not item.path.exists() and not list(tmp_path.rglob("escaped")) and not list(tmp_path.rglob("fine"))


@pytest.mark.parametrize(("limit", "value"), [("MAX_BYTES", MB), ("MAX_FILES", 1)])
def test_an_archive_may_not_expand_without_bound(packed, monkeypatch, limit, value):
    monkeypatch.setattr(unpack, limit, value)
    with pytest.raises(FetchError, match="holds more than"):
        get(packed(zipped({"root/a": bytes(MB), "root/b": "x"})))


def test_a_corrupt_archive_is_refused(packed):
    archive = zipped({"root/a": random.Random(0).randbytes(9000)})
    for damaged in (archive[:5000], archive[:4000] + bytes(50) + archive[4050:]):
        with pytest.raises(FetchError, match="not a whole zip file"):
            get(packed(damaged))


def test_interrupted_unpacking_shows_nothing_and_needs_no_second_download(packed, mirror):
    item = packed(zipped({"root/a": "1", "root/deep/b": "2", "code.py": "3"}))

    def interrupted(archives, draft):
        unpack.unzip(archives[0], "root", draft, lambda file: file.name == "a")
        (draft / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        get(replace(item, build=interrupted))
    assert visible(item.path.parent) == []
    get(item)
    assert sorted(path.name for path in item.path.rglob("*")) == ["a", "b", "deep"] and len(mirror.asked) == 1
    (item.path / "deep" / "b").unlink()
    with pytest.raises(FetchError, match="folder/deep/b has gone since it was fetched"):
        get(item)


def test_an_archive_put_there_by_hand_is_unpacked_and_kept(packed, mirror):
    item = packed(archive := zipped({"root/a": "1"}))
    item.path.mkdir(parents=True)
    item.path.with_name("folder.zip").write_bytes(archive)
    assert get(item).difference is None
    assert visible(item.path.parent) == ["folder", "folder.zip"] and visible(item.path) == ["a"] and not mirror.asked


def message(text, *replies, **fields):
    role = "assistant" if text.startswith("a") else "prompter"
    return {"text": text, "role": role, "lang": "en", "replies": replies, **fields}


def test_chat_is_the_best_ranked_english_branch(tmp_path):
    best = message("a best", message("q open"), message("q more", message("a end", message("q last"))), rank=1)
    prompts = [
        message("q", message("a none"), message("a worse", rank=2), message("a gone", rank=0, deleted=True), best),
        message("q spam", message("a spam", rank=0, review_result=False), message("a kept", rank=1)),
        message("q hola", message("a hola", lang="es"), lang="es"),
        message("q unanswered"),
    ]
    archive, chat = tmp_path / "trees.jsonl.gz", tmp_path / "chat.jsonl"
    archive.write_bytes(gzip.compress("\n\n".join(json.dumps({"prompt": prompt}) for prompt in prompts).encode()))
    unpack.conversations([archive], chat)
    first, second = (json.loads(line)["messages"] for line in chat.read_text().splitlines())
    assert [turn["content"] for turn in first + second] == ["q", "a best", "q more", "a end", "q spam", "a kept"]
    assert [turn["role"] for turn in first] == ["user", "assistant"] * 2


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (b"<html>", "not a whole gzip"),
        (gzip.compress(b" " * 99)[:-9], "not a whole gzip"),
        (gzip.compress(b'{"text": "flat"}'), "message trees"),
        (gzip.compress(bytes(2 * unpack.MAX_LINE_BYTES), 1), "expands far beyond"),
    ],
    ids=["page", "short", "other", "huge"],
)
def test_other_chat_archives_are_refused(tmp_path, content, text):
    (tmp_path / "trees.gz").write_bytes(content)
    with pytest.raises(FetchError, match=text):
        unpack.conversations([tmp_path / "trees.gz"], tmp_path / "chat.jsonl")
