import pytest

from hamo.core.endpoints import SHARED_KEY, key_variable
from hamo.methods import METHODS
from tests.endpoints import ROLES, Server
from tests.roles.panel import Panel


@pytest.fixture(autouse=True)
def no_keys(monkeypatch):
    for variable in (SHARED_KEY, *map(key_variable, ROLES)):
        monkeypatch.delenv(variable, raising=False)


@pytest.fixture
def server():
    with Server() as server:
        yield server


@pytest.fixture
def panel(monkeypatch):
    monkeypatch.setitem(METHODS, "panel", Panel())
