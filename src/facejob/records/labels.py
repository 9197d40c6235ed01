"""What a person calls a run: its name, tags and note."""

import unicodedata
from collections.abc import Iterable

from facejob.base.errors import FacejobError
from facejob.base.text import one_line
from facejob.records.base import Record

LONGEST_NAME, LONGEST_NOTE, MOST_TAGS = 100, 2000, 50


class Labels(Record):
    """The spec has those that a run started with. An edit stores all three anew."""

    name: str | None = None
    tags: list[str] = []
    note: str | None = None


def folded(text: str) -> str:
    """Names and tags are compared like this, so case and how an accent was typed don't matter."""
    return unicodedata.normalize("NFC", text.strip()).casefold()


def split_words(typed: Iterable[str]) -> list[str]:
    """`--tag a,b` is `--tag a --tag b`. Of two spellings, the first is kept."""
    words: dict[str, str] = {}
    for word in (part.strip() for text in typed for part in text.split(",")):
        if word:
            words.setdefault(folded(word), word)
    return list(words.values())


def checked_labels(name: str | None, tags: Iterable[str], note: str | None) -> Labels:
    name, words, note = (name or "").strip(), split_words(tags), (note or "").strip()
    for kind, text in ("name", name), *(("tag", word) for word in words):
        if len(text) > LONGEST_NAME:
            raise FacejobError(f"a {kind} has at most {LONGEST_NAME} characters. Put more in --note.")
        if one_line(text) != text:
            raise FacejobError(f"the {kind} {one_line(text)} is not plain text on one line.")
    if folded(name) == "last":
        raise FacejobError("a run can't be named last, which always means the newest run.")
    if "/" in name:
        raise FacejobError(f"the name {name} can't have a slash, since run:NAME/PATH names a file in the run.")
    if name.startswith(("-", "sweep:")):
        raise FacejobError(f"the name {name} would be taken for a flag or a sweep. Begin it with something else.")
    if len(words) > MOST_TAGS or len(note) > LONGEST_NOTE:
        raise FacejobError(f"a run has at most {MOST_TAGS} tags, and a note of {LONGEST_NOTE:,} characters.")
    if note.encode(errors="replace").decode() != note:
        raise FacejobError("the note is not valid text.")
    return Labels(name=name or None, tags=words, note=note or None)
