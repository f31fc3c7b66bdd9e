import pytest

from tests.own import BRIEFLY, edit, exchanges, furnish


@pytest.mark.slow
def test_plugins_travel_with_the_working_folder_and_an_edit_repeats_only_what_it_changes(submitter, qwen):
    furnish(submitter)
    overrides = *BRIEFLY, f"model={qwen.checkpoint.path}"
    submitter.run(*overrides)
    assert "of 2 nodes" in submitter.output and exchanges(submitter) == {("try 1234", "Lower.")}
    edit(submitter.folder / "action.txt", "1234", "0")
    submitter.run(*overrides)
    assert exchanges(submitter) == {("try 0", "Higher.")} and set(submitter.computed) == {"evaluate"}
