"""Data files as people have them, and the index's cache."""

import hashlib
import json
from dataclasses import replace

import pytest

from hamo.core.errors import InputError
from hamo.envs.webshop import catalogue, files, tagger
from hamo.envs.webshop.catalogue import Catalogue

PRODUCTS, ATTRIBUTES = "items_shuffle_1000.json", "items_ins_v2_1000.json"


@pytest.fixture
def few(copied):
    """Thirty real products, and a function that indexes the folder."""
    records = json.loads((copied / PRODUCTS).read_text())[:30]
    (copied / PRODUCTS).write_text(json.dumps(records))
    return records, lambda: Catalogue(copied / PRODUCTS, copied / ATTRIBUTES)


def indexes(tmp_path):
    return [path for path in (tmp_path / "cache/hamo/webshop-index").iterdir() if path.is_dir()]


def test_a_bom_line_breaks_and_a_small_window_change_nothing(copied, few, monkeypatch):
    records, index = few
    clean = index()
    text = "\ufeff\n" + json.dumps(records, indent=2, ensure_ascii=False) + "\n" * 100_000
    (copied / PRODUCTS).write_text(text, newline="\r\n")
    monkeypatch.setattr(files, "CHUNK", 20_000)
    assert list(map(index().__getitem__, range(30))) == list(map(clean.__getitem__, range(30)))


def test_the_official_loaders_oddities_are_kept(copied, few):
    records, index = few
    odd = {"asin": "NEW", "name": "half \ud83d zyzzyva", "pricing": "$1,299.00 - $5", "average_rating": float("nan")}
    extra = [records[0] | {"name": "a repeat"}, {"asin": "nan"}, {"asin": "B" * 11}, records[0] | odd]
    (copied / PRODUCTS).write_text(json.dumps(records + extra))
    found = index()
    assert (len(found), found[0].title) == (31, records[0]["name"])
    assert (found[30].title, found[30].price_tag) == ("half ? zyzzyva", "$1299.0 to $5.0")
    assert list(found.index.search("Zyzzyvas")) == [30]


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        (PRODUCTS, lambda data: data[:30_000], "at product .*cut short"),
        (PRODUCTS, lambda data: data[:-1], "found the end"),
        (PRODUCTS, lambda data: data + data, "more after the closing"),
        (PRODUCTS, lambda data: b"", "found the end"),
        (PRODUCTS, lambda data: b"[]", "holds no products"),
        (PRODUCTS, lambda data: b"<html>Quota exceeded</html>", "found '<'"),
        (PRODUCTS, lambda data: data.decode().encode("utf-16"), "utf-8"),
        (PRODUCTS, lambda data: data.replace(b'"query"', b'"q"'), "at product 1: the field 'query' is missing"),
        (PRODUCTS, lambda data: b"[" * 100_000, "not in WebShop's format"),
        (ATTRIBUTES, lambda data: b"[]", "expected '{'"),
        (ATTRIBUTES, lambda data: b'{"a": 1}', "not in WebShop's format"),
    ],
)
def test_a_damaged_file_is_named_and_leaves_no_index(small, copied, few, tmp_path, name, damage, message):
    (copied / name).write_bytes(damage((copied / name).read_bytes()))
    with pytest.raises(InputError, match=f"{name}.*{message}.*hamo data fetch webshop"):
        small.check()
    assert not indexes(tmp_path)


@pytest.mark.parametrize("name", [PRODUCTS, ATTRIBUTES, "items_human_ins.json"])
def test_a_missing_file_is_named(small, copied, name):
    (copied / name).unlink()
    with pytest.raises(InputError, match=f"{name}.*hamo data fetch webshop"):
        replace(small, goals="human").check()


def test_too_few_and_too_many_goals_are_refused(small, few, monkeypatch):
    with pytest.raises(InputError, match="0 human goals, too few"):
        replace(small, goals="human").check()
    monkeypatch.setattr("hamo.envs.webshop.goals.MOST_GOALS", 3)
    with pytest.raises(InputError, match="synthetic goals, and the limit is 3"):
        small.check()


def test_files_are_digested_and_indexed_once(copied, few, monkeypatch):
    _, index = few
    before = set(copied.iterdir())
    expected = index().index.search("wood table")
    monkeypatch.delattr(hashlib, "file_digest")
    monkeypatch.delattr(catalogue, "_write")
    assert index().index.search("wood table") == expected != {}
    assert set(copied.iterdir()) == before


def test_a_damaged_index_is_rebuilt_and_a_dead_builders_draft_removed(few, tmp_path):
    _, index = few
    expected = index().index.search("wood table")
    [folder] = indexes(tmp_path)
    (folder / "weights").unlink()
    folder.with_name(f"{folder.name}.draft1234").mkdir()
    assert index().index.search("wood table") == expected
    assert indexes(tmp_path) == [folder]


def test_an_unusable_cache_folder_is_explained(small, copied, tmp_path):
    (tmp_path / "cache").write_text("a file")
    with pytest.raises(InputError, match="XDG_CACHE_HOME"):
        small.check()


def test_the_tagger_may_be_a_folder_beside_the_data(small, copied, monkeypatch):
    installed, title = tagger.find_model(copied), "Leather shoes for running men"
    monkeypatch.setattr(tagger, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"en_core_web_sm.*hamo data fetch webshop"):
        small.check()
    (copied / "en_core_web_sm").symlink_to(installed)
    assert small.environment().tagger == "en_core_web_sm 3.8.0"
    assert tagger.nouns(tagger.find_model(copied), title) == ("leather", "shoes", "men")
