import pytest

from tests.texts import write_stream


@pytest.mark.slow
def test_a_manifest_travels_with_the_working_folder_and_a_second_job_reuses_its_work(submitter):
    write_stream(submitter.folder / "questions")
    overrides = "method=model_only", "stream=text/*", "text.manifest=questions/stream.json", "parts=1"
    submitter.run(*overrides)
    assert [row["domain"] for row in submitter.scores] == ["text/sums", "text/capitals"] * 3
    (submitter.folder / "notes.txt").write_text("Ray now unpacks the folder in another place.")
    submitter.run(*overrides)
    assert (submitter.computed, submitter.summary["changes"]) == ({}, [])
