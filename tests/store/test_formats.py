"""`formats/N.tar.xz` is a store and a study as the first release with format N wrote them, with a scripted model."""

import tarfile
from pathlib import Path

import pytest

from hamo.store.store import FORMAT
from tests.scripted import hamo


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_what_an_earlier_release_stored_opens_whole_and_is_not_cleaned_away(tmp_path, number):
    with tarfile.open(Path(__file__).with_name("formats") / f"{number}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    tables = {file: file.read_text() for file in tmp_path.glob("lab/*.csv")}
    assert "Freed 0 bytes" in hamo("store", "clean", "--superseded", "--out", tmp_path)
    assert "51 steps and 11 adapters; 0 damaged" in hamo("store", "verify", "--out", tmp_path)
    for file in tables:
        file.unlink()
    hamo("report", "lab", "--out", tmp_path)
    assert {file: file.read_text() for file in tables} == tables != {}
