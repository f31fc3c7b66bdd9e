import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest

from hamo.core.errors import StoreError
from hamo.store.store import Store


def test_a_record_is_never_overwritten(tmp_path):
    store = Store(tmp_path)
    assert store.get("train", "key") is None
    assert store.put("train", "key", b"first") == b"first"
    assert store.put("train", "key", b"second") == b"first"
    assert store.get("train", "key") == b"first"


def test_pitfall_21_concurrent_jobs_agree_on_one_whole_result(tmp_path):
    store = Store(tmp_path)
    offers = [(f"key{key}", bytes([job]) * 100_000) for key in range(40) for job in range(4)]
    with ProcessPoolExecutor(4, get_context("spawn")) as pool:
        got = list(pool.map(store.put, ["train"] * len(offers), *zip(*offers, strict=True)))
    for (key, _), content in zip(offers, got, strict=True):
        assert content == store.get("train", key)
        assert (key, content) in offers


@pytest.mark.parametrize("writes_that_finish", [0, 1])
def test_pitfall_21_an_interrupted_write_leaves_no_result(tmp_path, monkeypatch, writes_that_finish):
    store, finishing = Store(tmp_path), iter(range(writes_that_finish))

    def interrupt(descriptor):
        if next(finishing, None) is None:
            raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        store.put("train", "key", b"result")
    assert store.get("train", "key") is None


def test_damaged_content_is_named_and_can_be_computed_again(tmp_path):
    store = Store(tmp_path)
    store.put("train", "key", b"result")
    next(tmp_path.glob("content/*/*")).write_bytes(b"res")
    with pytest.raises(StoreError, match=r"Delete .*key\.json"):
        store.get("train", "key")
    next(tmp_path.glob("steps/*/*/key.json")).unlink()
    assert store.put("train", "key", b"result") == b"result"


def test_a_folder_is_named_by_its_files(tmp_path):
    store, digests = Store(tmp_path), []
    for weights in ("a", "a", "b"):
        with store.draft_folder() as draft:
            (draft / "weights").write_text(weights)
            digests.append(store.keep_folder(draft))
    assert digests[0] == digests[1] != digests[2]
    assert (store.folder(digests[2]) / "weights").read_text() == "b"
    assert not list((tmp_path / "drafts").iterdir())


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "format.json").write_text('{"format": 99}')
    with pytest.raises(StoreError, match="format 99"):
        Store(tmp_path).prepare()
