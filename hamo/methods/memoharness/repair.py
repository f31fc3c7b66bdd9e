"""The output dimension's repairs. No environment lists its valid actions, so they go by what the agent has seen."""

import re
from collections.abc import Collection, Sequence
from difflib import get_close_matches

from hamo.rollout.parsing import parse_action, verbs_of

CLOSE = 0.75  # similarity: one wrong letter in four
LONGEST = 200  # characters of an action that may still be a misspelt command

_WORD = re.compile(r"[^\W\d_]+")
_ANSWER = re.compile(r"\banswer\*{0,2}:\*{0,2}", re.IGNORECASE)
_OPENER = re.compile(r"\b\w{3,12}(?=\[)")


def words_of(text: str) -> set[str]:
    return set(_WORD.findall(text.lower()))


def is_action(action: str, verbs: Sequence[str]) -> bool:
    """Whether it starts with a verb or picks a numbered option. Where there are no verbs, any text is an answer."""
    return action.isdigit() or verbs_of([action])[0] in verbs if verbs else bool(action)


def snap(reply: str, verbs: Sequence[str], seen: Collection[str], page: str) -> str:
    """The reply's action. Unknown words become the nearest ones `seen`, and a clicked label the nearest on the `page`.

    An answer is never respelt. It only loses what comes before its label.
    """
    # The parser keeps an argument in brackets whole only after a verb that it knows.
    action = parse_action(_OPENER.sub(lambda verb: _nearest(verb[0], verbs), reply), verbs)
    if not verbs:
        return last_answer(action)
    if len(action) > LONGEST:
        return action
    if action.startswith("click["):
        labels = {label.strip().lower() for label in page.split("[SEP]")}
        return f"click[{_nearest(action.removeprefix('click[').removesuffix(']'), labels)}]"
    if "[" in action:
        return action
    verb, *rest = [word for word in action.split() if word.lower() != "the"] or [action]
    return " ".join([_nearest(verb, verbs), *(_nearest(word, seen) if word.isalpha() else word for word in rest)])


def last_answer(text: str) -> str:
    """What follows the last `Answer:`, or else all of it."""
    return _ANSWER.split(text)[-1].strip()


def harmless(forms: Sequence[str]) -> str | None:
    """The first listed action that takes no argument, such as `look around`."""
    return next((form for form in forms if form.islower() and "[" not in form), None)


def _nearest(word: str, known: Collection[str]) -> str:
    if word.lower() in known:
        return word
    return next(iter(get_close_matches(word.lower(), known, n=1, cutoff=CLOSE)), word)
