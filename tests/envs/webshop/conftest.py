import json
import shutil

import pytest

from hamo.envs.webshop.settings import WebShopSettings


@pytest.fixture(autouse=True)
def folders(third_party, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("WEBSHOP_DATA", str(third_party / "webshop"))
    monkeypatch.setenv("HAMO_DATA", str(third_party))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "webshop-cache"))


@pytest.fixture
def small():
    return WebShopSettings(catalogue="small")


@pytest.fixture
def shop(small):
    return small.environment().shop()


@pytest.fixture
def simulator(small):
    return small.environment().start()


@pytest.fixture
def cases(third_party):
    return lambda name: [json.loads(line) for line in (third_party / "webshop" / name).read_text().splitlines()]


@pytest.fixture
def copied(third_party, tmp_path, monkeypatch):
    """The small catalogue in a folder that a test may change, and an empty cache."""
    folder = tmp_path / "data"
    folder.mkdir()
    for file in (third_party / "webshop").glob("items_*.json"):
        shutil.copyfile(file, folder / file.name)
    monkeypatch.setenv("WEBSHOP_DATA", str(folder))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return folder
