"""`hamo report`, which is also how a run ends: every output, from a study's folder or from a score table."""

from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock
from rich.console import Console
from rich.text import Text

from hamo.analysis.answer import answer_scores, answer_study
from hamo.analysis.archive import Archive
from hamo.analysis.claims import MARGIN
from hamo.analysis.console import print_answer
from hamo.analysis.findings import findings
from hamo.analysis.gathered import Gathered
from hamo.analysis.outputs import write_outputs
from hamo.analysis.score_file import SUFFIXES, read_scores
from hamo.analysis.tracking import Tracker, WandbSettings
from hamo.core.errors import InputError
from hamo.store.places import Place, place_of
from hamo.sweep.folders import ignored, out_place, overridden, study_folder
from hamo.sweep.schema import ARM_SPECS, STUDY_SPECS, build

WANDB = [name for name in STUDY_SPECS if name.startswith("wandb.")]
PROTOCOL = {*ARM_SPECS, "protocol", "split", "backbone", "temperature"}  # columns of a score table


def report_on(
    source: str, overrides: Sequence[str], out: str, reference: str | None, console: Console, log: Console
) -> int:
    """The exit status."""
    is_table = Path(source).suffix.lower() in SUFFIXES
    taken = ["margin"] if is_table else ["name", *WANDB]
    if remark := ignored(overrides, taken, "a report"):
        log.print(Text(remark), soft_wrap=True)
    values = overridden(overrides, taken)
    try:
        if is_table:
            return _report_table(Path(source), out_place(out), reference, values.get("margin", MARGIN), console)
        if reference is not None:
            raise InputError("--reference is for score tables. To compare a study's arms anew, give its scores.csv.")
        archive = Archive(study_folder(source, overrides, out))
        study = archive.study()
        stored = {f"wandb.{key}": value for key, value in study.provenance["study"]["wandb"].items()}
        tracker = Tracker(study.name, build(WandbSettings, stored | values, "wandb."), archive.desk)
        if archive.pulse().alive:
            tracker.problem = "W&B is left to the run, which is still going."
        return report_study(archive, tracker, console, log)
    except OSError as error:
        place = error.filename or place_of(out)
        raise InputError(f"--out: cannot write {place}: {error.strerror or error}. Give another folder.") from None


def report_study(archive: Archive, tracker: Tracker, console: Console, log: Console) -> int:
    """The exit status. W&B comes last, so that an outage delays no result."""
    with FileLock(archive.desk / ".report.lock"):  # else a slow report could replace a later one
        answer = answer_study(gathered := Gathered(archive))
        tables, plots = write_outputs(answer, archive.folder)
    print_answer(answer, console)
    tracker.keep_only(gathered.study.arms, gathered.study.seeds)
    for trial in gathered.records:
        tracker.finish(gathered.arms[trial.arm], trial)
    if gathered.plays:
        tracker.summarise(tables, plots, findings(answer))
    tracker.close()
    if tracker.problem:
        log.print(Text(tracker.problem), soft_wrap=True)
    console.print(Text(f"Report: {archive.folder / 'report.html'}"), soft_wrap=True)
    return int(not gathered.complete)


def _report_table(file: Path, folder: Place, reference: str | None, margin: float, console: Console) -> int:
    scores, remarks = read_scores(file, reference, PROTOCOL)
    if (folder / "study.json").exists():
        raise InputError(f"--out: this would replace the outputs of the study in {folder}. Give another folder.")
    answer = answer_scores(file.stem, scores, margin, remarks)
    write_outputs(answer, folder)
    print_answer(answer, console)
    console.print(Text(f"Report: {folder / 'report.html'}"), soft_wrap=True)
    return 0
