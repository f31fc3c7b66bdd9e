import pytest

from tests.own import OwnLab


@pytest.fixture
def lab(tmp_path, qwen):
    return OwnLab(tmp_path, qwen.checkpoint.path)
