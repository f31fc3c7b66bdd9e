import os
import tempfile

from hamo.runtime.scratch import PREFIX, scratch_folder


def test_the_folder_of_a_killed_process_is_removed_and_one_in_use_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with scratch_folder() as used:
        (left := tmp_path / f"{PREFIX}killed").mkdir()
        for folder in (used, left):
            os.utime(folder, (0, 0))
        with scratch_folder() as another:
            assert set(tmp_path.iterdir()) == {used, another}
    assert not any(tmp_path.iterdir())
