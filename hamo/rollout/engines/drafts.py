"""Guesses a reply's next tokens from where its last ones occurred before, since actions copy from what was said."""

from collections.abc import Sequence

LONGEST = 8
SHORTEST = 2


class Drafter:
    """Holds tokens as characters, so that the search is Python's own."""

    def __init__(self, prompt: Sequence[int]) -> None:
        self._prompt = "".join(map(chr, prompt))

    def draft(self, reply: Sequence[int], most: int, stop: Sequence[int]) -> list[int]:
        """A longer match earns a longer guess. No token follows a stop token, so that one is never guessed."""
        text = self._prompt + "".join(map(chr, reply))
        for length in range(min(LONGEST, len(text)), SHORTEST - 1, -1):
            if (found := text.rfind(text[-length:], 0, -1)) >= 0:
                guess = list(map(ord, text[found + length :][: min(length, most)]))
                return guess[: next((at for at, token in enumerate(guess) if token in stop), None)]
        return []
