"""What hooks have written with `Step.note` and `Step.tell` in the transition under way.

`wrap_model` and `wrap_tool` return no run, and several calls may be in them at once. So what they
write is kept here, and is put into the run each time that it passes from one hook to another.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from ..values.run import Run


class _Write(NamedTuple):
    key: str
    value: Any
    lasting: bool
    is_in_a_call: bool


class _Notes(dict[str, Any]):
    """Notes that know which write they got last, so that a later `Run.with_note` is not undone."""

    count: int
    newest: _Write


class Notepad:
    def __init__(self) -> None:
        self.writes: list[_Write] = []
        self.told: list[tuple[str, bool]] = []
        """Each text for the model, and whether it was told inside `wrap_model` or `wrap_tool`."""

    def write(self, key: str, value: object, lasting: bool, is_in_a_call: bool) -> None:
        as_saved = Run(id="").with_note(key, value).notes[key]
        self.writes.append(_Write(key, as_saved, lasting, is_in_a_call))

    def with_notes(self, run: Run) -> Run:
        """`run` with the writes that it lacks."""
        notes, writes, count = run.notes, self.writes[:], 0
        if isinstance(notes, _Notes) and notes.count <= len(writes):
            count = notes.count if writes[notes.count - 1] is notes.newest else 0
        if count == len(writes):
            return run
        marked = _Notes(_with_writes(run, writes[count:]).notes)
        marked.count, marked.newest = len(writes), writes[-1]
        return run.replace(notes=marked)

    def with_feedback(self, run: Run) -> Run:
        """`run` with the texts for the model, which are then no longer kept here."""
        told, self.told = self.told, []
        return run.replace(feedback=(*run.feedback, *(text for text, _ in told))) if told else run

    def handed_over(self, run: Run) -> Run:
        """`run` with everything, as the transition ends."""
        run = self.with_feedback(self.with_notes(run))
        self.writes = []
        return run.replace(notes=dict(run.notes)) if isinstance(run.notes, _Notes) else run

    def after_a_crash(self, run: Run) -> Run:
        """`run` with what was written inside calls, since those that have ended do not run again.

        A `wrap` does run again, and would otherwise count twice.
        """
        run = _with_writes(run, [each for each in self.writes if each.is_in_a_call])
        told = (text for text, is_in_a_call in self.told if is_in_a_call)
        return run.replace(feedback=(*run.feedback, *told))


def _with_writes(run: Run, writes: list[_Write]) -> Run:
    for each in writes:
        run = run.with_note(each.key, each.value, lasting=each.lasting)
    return run
