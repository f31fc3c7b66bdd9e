"""Porter's stemmer as Lucene has it, with its author's later changes.

Snowball's edition lacks those changes and ranks differently. NLTK has them, but importing it would take
most of a worker's memory allowance.
"""

import re


def _rules(text: str) -> dict[str, str]:
    return dict(rule.partition(">")[::2] for rule in text.split())


_DOUBLE = _rules(
    "ational>ate tional>tion enci>ence anci>ance izer>ize bli>ble alli>al entli>ent eli>e ousli>ous ization>ize "
    "ation>ate ator>ate alism>al iveness>ive fulness>ful ousness>ous aliti>al iviti>ive biliti>ble logi>log"
)
_DERIVED = _rules("icate>ic ative alize>al iciti>ic ical>ic ful ness")
_PLAIN = _rules("al ance ence er ic able ible ant ement ment ent ion ou ism ate iti ous ive ize")
# A search finds the leftmost match, which is the longest suffix.
_STEPS = [
    (re.compile(f"(?:{'|'.join(rules)})$"), rules, least) for rules, least in ((_DOUBLE, 1), (_DERIVED, 1), (_PLAIN, 2))
]


def stem(word: str) -> str:
    if len(word) <= 2:
        return word
    word = _uninflected(word)
    for pattern, rules, least in _STEPS:
        if found := pattern.search(word):
            base = word[: found.start()]
            if _measure(base) >= least and (found[0] != "ion" or base.endswith(("s", "t"))):
                word = base + rules[found[0]]
    if word.endswith("e") and _measure(word[:-1]) > 0 and not _short(word[:-1]):
        word = word[:-1]
    return word[:-1] if word.endswith("ll") and _measure(word) > 1 else word


def _uninflected(word: str) -> str:
    if word.endswith(("sses", "ies")):
        word = word[:-2]
    elif word.endswith("s") and not word.endswith("ss"):
        word = word[:-1]
    if word.endswith("eed"):
        word = word[:-1] if _measure(word[:-3]) else word
    elif word.endswith(("ed", "ing")) and "v" in _shape(base := word[: -2 if word[-1] == "d" else -3]):
        if base[-2:] == 2 * base[-1] and _shape(base)[-1] == "c":
            word = base if base[-1] in "lsz" else base[:-1]
        else:
            word = base + "e" if base.endswith(("at", "bl", "iz")) or _short(base) else base
    return word[:-1] + "i" if word.endswith("y") and "v" in _shape(word[:-1]) else word


def _shape(word: str) -> str:
    """`v` for each vowel and `c` for each consonant."""
    shape = ""
    for letter in word:
        shape += "v" if letter in "aeiou" or (letter == "y" and shape.endswith("c")) else "c"
    return shape


def _measure(word: str) -> int:
    return _shape(word).count("vc")


def _short(word: str) -> bool:
    return _measure(word) == 1 and _shape(word).endswith("cvc") and word[-1] not in "wxy"
