"""A run's name, tags and note as they are now."""

from collections.abc import Sequence

from facejob.base.errors import CorruptError, FacejobError
from facejob.base.text import nearest
from facejob.records.labels import Labels, checked_labels, folded, split_words
from facejob.records.spec import Spec
from facejob.runner.client import within
from facejob.runner.runs.run import Run
from facejob.store.labels import edited_labels, write_labels


def first_labels(spec: Spec) -> Labels:
    return Labels(name=spec.name, tags=spec.tags, note=spec.note)


def labels_of(run: Run) -> Labels:
    """Raises ServiceError if the store can't say whether they were edited."""
    url = run.spec.store
    try:
        edited = within(min(run.answer_seconds, 3), url, lambda: edited_labels(run.client.store(url), run.id))
    except CorruptError:
        edited = None
    return edited or first_labels(run.spec)


def edit_labels(
    run: Run, *, name: str | None = None, tags: Sequence[str] = (), untags: Sequence[str] = (), note: str | None = None
) -> Labels:
    """None leaves the name or the note as it is, and empty text removes it."""
    before, dropped = labels_of(run), split_words(untags)
    for tag in dropped:
        if folded(tag) not in map(folded, before.tags):
            raise FacejobError(f"run {run.id} has no tag {tag}. {nearest(tag, before.tags)}")
    kept = [tag for tag in before.tags if folded(tag) not in map(folded, dropped)]
    labels = checked_labels(
        before.name if name is None else name, [*kept, *tags], before.note if note is None else note
    )
    if labels != before:
        write_labels(run.client.store(run.spec.store), run.spec, labels, before)
    return labels
