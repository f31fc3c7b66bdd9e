import errno
import json
import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest

from hamo.core.errors import DamagedAdapter, InputError, StorageOutage, StoreError
from hamo.store import places
from hamo.store.places import drafting, listing, place_of, publish
from hamo.store.store import Store

WEIGHTS = "adapter_model.safetensors"


@pytest.fixture
def store(out):
    (store := Store(place_of(out))).prepare()
    return store


def kept(store, folder, weights):
    folder.mkdir(exist_ok=True)
    (folder / WEIGHTS).write_text(weights)
    return store.keep_folder(folder)


def test_a_record_is_never_overwritten(store):
    assert store.get("ask", "key") is None
    assert store.put("ask", "key", b"first") == b"first"
    assert store.put("ask", "key", b"second") == b"first"
    assert store.get_all([("ask", "other"), ("ask", "key")]) == [None, b"first"]


def test_pitfall_21_concurrent_jobs_agree_on_one_whole_result(store):
    offers = [(f"key{key}", bytes([job]) * 100_000) for key in range(30) for job in range(4)]
    with ProcessPoolExecutor(4, get_context("spawn")) as pool:
        got = list(pool.map(store.put, ["ask"] * len(offers), *zip(*offers, strict=True)))
    for (key, _), content in zip(offers, got, strict=True):
        assert content == store.get("ask", key)
        assert (key, content) in offers


def test_the_claim_of_a_killed_writer_on_s3_lapses(s3, monkeypatch):
    file = place_of("s3://studies/claimed") / "record"
    (file.parent / ".claims" / "record.killed").write_bytes(b"")
    monkeypatch.setattr(places, "STALE_CLAIM_S", 1)
    publish(file, b"result")
    assert file.read_bytes() == b"result"


def test_a_file_whose_writing_fails_keeps_its_earlier_content(out):
    publish(file := place_of(out) / "file", b"whole")
    with pytest.raises(KeyboardInterrupt), drafting(file, replace=True) as stream:
        stream.write(b"ha")
        raise KeyboardInterrupt
    assert [each.place.read_bytes() for each in listing(file.parent)] == [b"whole"]


@pytest.mark.parametrize("writes_that_finish", [0, 1])
def test_pitfall_21_an_interrupted_write_leaves_no_result(tmp_path, monkeypatch, writes_that_finish):
    store, finishing = Store(tmp_path), iter(range(writes_that_finish))

    def interrupt(descriptor):
        if next(finishing, None) is None:
            raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        store.put("ask", "key", b"result")
    assert store.get("ask", "key") is None


@pytest.mark.parametrize("part", ["content", "steps"])
@pytest.mark.parametrize("again", [b"result", b"another"])
def test_a_truncated_result_counts_as_missing_and_is_replaced(store, part, again):
    store.put("ask", "key", b"result")
    [file] = listing(store.root / part)
    file.place.write_bytes(file.place.read_bytes()[:3])
    assert store.get("ask", "key") is None
    assert store.damaged == {str(store.record("ask", "key"))}
    assert store.put("ask", "key", again) == store.get("ask", "key") == again


def test_a_folder_is_named_by_its_files(store, tmp_path):
    digests = [kept(store, tmp_path / "adapter", weights) for weights in "aab"]
    assert digests[0] == digests[1] != digests[2]
    assert (store.adapter(digests[2], tmp_path) / WEIGHTS).read_text() == "b"


def test_a_user_s_files_in_an_adapter_s_folder_are_left_alone(store, tmp_path):
    digest = kept(store, tmp_path / "adapter", "weights")
    publish(notes := store.folder(digest) / "merged" / "README.md", b"mine")
    assert (store.adapter(digest, tmp_path) / WEIGHTS).read_text() == "weights"
    store.remove_folder(digest)
    assert [file.place for file in listing(store.folder(digest))] == [notes]


def test_a_truncated_adapter_is_never_used_and_its_training_then_counts_as_missing(store, tmp_path):
    digest = kept(store, tmp_path / "adapter", "weights")
    assert store.put("train", "key", json.dumps({"digest": digest}).encode()) == store.get("train", "key")
    (store.folder(digest) / WEIGHTS).write_bytes(b"wei")
    with pytest.raises(DamagedAdapter):
        store.adapter(digest, tmp_path)
    assert store.get("train", "key") is None


def test_a_store_that_is_no_longer_mounted_is_not_taken_for_an_empty_one(tmp_path):
    (store := Store(tmp_path / "store")).prepare()
    store.root.rename(tmp_path / "away")
    for use in (lambda: store.get("ask", "key"), lambda: store.put("ask", "key", b"result")):
        with pytest.raises(StorageOutage, match="not mounted"):
            use()
    assert not store.root.exists()


def test_a_result_outlasts_a_short_outage(tmp_path, monkeypatch):
    failures = [OSError(errno.ENOSPC, "full")]

    def sync(descriptor):
        if failures:
            raise failures.pop()

    monkeypatch.setattr(os, "fsync", sync)
    assert Store(tmp_path, patience=5).put("ask", "key", b"result") == Store(tmp_path).get("ask", "key") == b"result"


@pytest.mark.parametrize(("marker", "message"), [('{"format": 99}', "format 99"), ('{"form', "is damaged")])
def test_an_unknown_format_is_refused(tmp_path, marker, message):
    (tmp_path / "format.json").write_text(marker)
    with pytest.raises(StoreError, match=message):
        Store(tmp_path).prepare()


@pytest.mark.parametrize(
    "out", ["s3://key:hush@bucket/runs", "s3://key:hu/sh?@bucket", "s3://bucket?secret_key=hush", "gs://hush", "s3://"]
)
def test_a_uri_with_a_key_or_of_another_kind_is_refused_and_not_repeated(out):
    with pytest.raises(InputError, match="--out") as refusal:
        place_of(out)
    assert "hu" not in str(refusal.value)
