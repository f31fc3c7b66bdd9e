"""The workspace of one episode. It answers meta-actions, and never writes to the bank."""

from hamo.core.records import Opening
from hamo.methods.clipping import clip_line
from hamo.methods.evoharness.beliefs import BELIEFS
from hamo.methods.evoharness.experience import MISTAKES, Bank, Recalled, listed, ranked_lessons, ranked_priors, recall
from hamo.methods.evoharness.progress import Progress
from hamo.steps.sections.evoharness import Part


class Workspace:
    """`uses` and `notes` wait here for a consolidation, which reads them from a replay of the episode."""

    def __init__(self, environment: str, opening: Opening, bank: Bank, k: int) -> None:
        self.belief = BELIEFS[environment](opening) if environment in BELIEFS else None
        self.progress = Progress()
        self.uses: list[str] = []
        self.notes: list[str] = []
        self.obtained = dict.fromkeys(("lessons", "places", "plan"), "")  # the last of each, which prompts repeat
        self._achieved = Progress()
        self._opening, self._bank, self._k = opening, bank, k

    def observe(self, action: str, observation: str) -> None:
        """An action that the environment accepted."""
        if self.belief:
            self.belief.observe(action, observation)
            if self.belief.aim(action):
                self._achieved = self._achieved.commit(clip_line(action, 100)).closed()

    def answer(self, verb: str, argument: str) -> str:
        if verb == "track":
            assert self.belief, "the agent offers `track` only where there is a Belief"
            return self.belief.track(argument)
        if verb == "commit":
            self.progress = self.progress.commit(argument)
            self.obtained["plan"] = f"Your plan:\n{self.progress}"
            return self.obtained["plan"]
        if verb == "recall":
            found = recall(self._bank, argument, self._opening.task.kind, self._k)
            return self._obtain(found) or "Your experience has nothing on that."
        self.notes.append(argument)
        return "Noted, for later tasks."

    def recall_all(self) -> None:
        """What `always_on` shows of Experience: every section, with the goal as the query."""
        query = self._bank, self._opening.goal, self._opening.task.kind, self._k
        lessons = tuple(lesson for section in ranked_lessons(*query) for lesson in section)
        self._obtain(Recalled(lessons, ranked_priors(*query)))

    def display(self, parts: tuple[Part, ...]) -> list[str]:
        """What `always_on` shows of Progress and Belief. Without `commit`, Progress is what actions have achieved."""
        progress = f"Done so far:\n{self._achieved}" if "progress" in parts and self._achieved.subgoals else ""
        return [progress, f"What you know:\n{self.belief.summary()}" if self.belief and "belief" in parts else ""]

    def _obtain(self, found: Recalled) -> str:
        self.uses += [lesson.id for lesson in found.lessons]
        skills = listed("Skills:", [lesson for lesson in found.lessons if lesson.category != MISTAKES])
        mistakes = listed("Mistakes to avoid:", [lesson for lesson in found.lessons if lesson.category == MISTAKES])
        texts = {"lessons": f"{skills}\n{mistakes}".strip(), "places": listed("Found before at:", found.priors)}
        self.obtained |= {name: text for name, text in texts.items() if text}
        return "\n".join(filter(None, texts.values()))
