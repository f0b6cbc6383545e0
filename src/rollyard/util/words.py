"""Matching text as people type it: in any letter case, and however it is spaced or composed."""

from unicodedata import normalize


def folded(text: str) -> str:
    return normalize("NFC", " ".join(text.split()).casefold())


def has_words(text: str, words: str) -> bool:
    """Return whether the text holds each of the words, in any order."""
    plain = folded(text)
    return all(word in plain for word in folded(words).split())
