"""Shortens what agents and roles are shown. The middle goes, since a question or a result often comes last."""

_GAP = " ... "


def size(text: str) -> int:
    """In bytes, which follow tokens more closely than characters do in other scripts than Latin."""
    return len(text.encode(errors="ignore"))


def clip(text: str, most: int) -> str:
    """With a `size` of at most `most`."""
    data = text.encode(errors="ignore")
    if len(data) > most:
        half = max(most - len(_GAP), 0) // 2
        data = data[:half] + _GAP.encode() + data[len(data) - half :]
    return data.decode(errors="ignore")


def clip_line(text: str, most: int) -> str:
    return clip(" ".join(text.split()), most)
