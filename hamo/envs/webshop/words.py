"""Turns text into search terms as Lucene's English analyser does."""

import regex

from hamo.envs.webshop.porter import stem

STOP_WORDS = frozenset(
    regex.findall(
        r"\w+",
        "a an and are as at be but by for if in into is it no not of on or such that the their then there these "
        "they this to was will with",
    )
)
LONGEST = 255  # Lucene cuts longer words into pieces

# Unicode's word boundaries (UAX 29). Marks and joiners stay with the character before them.
_MARKS = r"[\p{WB=Extend}\p{WB=Format}\p{WB=ZWJ}]*+"
_LETTER = r"[\p{WB=ALetter}\p{WB=Hebrew_Letter}]"
_DIGIT = r"\p{WB=Numeric}"
_LINK = rf"(?:\p{{WB=ExtendNumLet}}{_MARKS})"
_LETTERS = rf"{_LETTER}++{_MARKS}(?:[\p{{WB=MidLetter}}\p{{WB=MidNumLet}}']{_MARKS}(?={_LETTER}))?"
_DIGITS = rf"{_DIGIT}++{_MARKS}(?:[\p{{WB=MidNum}}\p{{WB=MidNumLet}}']{_MARKS}(?={_DIGIT}))?"
# Lucene's Unicode edition counts stars, chess pieces and the like as pictographs; later editions do not.
_PICTURE = (
    r"[\p{Extended_Pictographic}\u2388\u2600-\u2605\u2607-\u2612\u2614-\u2685\u2690-\u2705\u2708-\u2712"
    r"\u2763-\u2767\U0001F000-\U0001F0FF\U0001F300-\U0001F53D\U0001F546-\U0001F64F\U0001F680-\U0001F6FF]"
)
_WORD = regex.compile(
    "|".join(
        [
            rf"{_LINK}{{0,{LONGEST}}}+(?:{_LETTERS}|{_DIGITS})(?:{_LETTERS}|{_DIGITS}|{_LINK})*+",
            rf"{_PICTURE}{_MARKS}(?:(?<=\u200d){_PICTURE}{_MARKS})*+",
            r"[#*]\ufe0f?\u20e3|\p{WB=Regional_Indicator}{2}",
            rf"(?:\p{{WB=Katakana}}{_MARKS})++|(?:\p{{Line_Break=Complex_Context}}{_MARKS})++",
            rf"[\p{{Script=Han}}\p{{Script=Hiragana}}]{_MARKS}",
        ]
    )
)
_POSSESSIVES = ("'s", "\u2019s", "\uff07s")


def terms(text: str) -> list[str]:
    """The terms of a lower-case text, in order. No term spans a space."""
    pieces = (word[at : at + LONGEST] for word in _WORD.findall(text) for at in range(0, len(word), LONGEST))
    words = (word[:-2] if word.endswith(_POSSESSIVES) else word for word in pieces)
    return [stem(word) for word in words if word not in STOP_WORDS]
