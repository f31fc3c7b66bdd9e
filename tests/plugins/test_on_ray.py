from tests.command import until
from tests.own import BRIEFLY, edit, exchanges, furnish


def test_workers_run_the_source_that_was_keyed_though_it_is_edited_meanwhile(user, qwen):
    furnish(user)
    process = user.start(*BRIEFLY, f"model={qwen.checkpoint.path}")
    until((user.results / "study.json").exists, process)
    edit(user.folder / "locks.py", '"Lower."', '"Edited."')
    (user.folder / "weakest.py").unlink()
    user.finish(process)
    assert exchanges(user) == {("try 1234", "Lower.")}
    assert [(row["arm"], row["domain"]) for row in user.scores] == [("weakest", "locks/single")] * 2
    assert (user.computed["practise"], user.computed["train"]) == (2, 1)
