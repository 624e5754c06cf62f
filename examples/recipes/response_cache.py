"""Keeps replies on disk, so that a request which was sent before costs nothing."""

from pathlib import Path
from uuid import uuid4

from statemachine_agent import Middleware, NextModel, Reply, Request, Step, name_of


class ResponseCache(Middleware):
    """Use a new folder when you change the model's own options, since the key lacks them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    async def wrap_model(self, step: Step, request: Request, call_next: NextModel) -> Reply:
        # A model's name may hold a slash, so it goes into the key and not into the path.
        named = request.replace(system=f"{name_of(step.model)}\n{request.system}")
        file = self.folder / f"{named.key()}.json"
        if file.exists():
            return Reply.from_json(file.read_bytes())
        reply = await call_next(step, request)
        if reply.stop == "end":  # A reply that was cut off or refused is worth asking for again.
            self.folder.mkdir(parents=True, exist_ok=True)
            draft = self.folder / f"{uuid4().hex}.tmp"
            draft.write_text(reply.to_json())
            draft.replace(file)  # No other process ever reads half a file.
        return reply

    def for_replay(self, decide: object) -> None:
        return None  # The saved run has the replies.
