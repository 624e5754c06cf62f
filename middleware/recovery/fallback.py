"""Turns to other models when one fails."""

from __future__ import annotations

from statemachine_agent import (
    Middleware,
    Model,
    ModelError,
    NextModel,
    Reply,
    Request,
    Step,
    name_of,
)
from statemachine_agent.models.given import as_model


class Fallback(Middleware):
    """Tries other models, in order, when a model call fails with any `ModelError`.

    Every request goes to the usual model first. If all the models fail, one `ModelError` names each
    failure, and is retryable if any of them was.

    Args:
        *models: The models to fall back on, or specs such as `"anthropic:NAME"`.

    Raises:
        TypeError: No model is given, or an argument is neither a model nor text.
        ValueError: A spec is not valid.
    """

    def __init__(self, *models: Model | str) -> None:
        if not models:
            raise TypeError("Fallback takes models, as in Fallback(first, second)")
        self.models = [as_model(each, "Fallback") for each in models]
        self.label = f"Fallback {', '.join(map(name_of, self.models))}"

    async def wrap_model(self, step: Step, request: Request, call_next: NextModel) -> Reply:
        failures: list[tuple[Model, ModelError]] = []
        for model in (step.model, *self.models):
            try:
                return await call_next(step.using(model=model), request)
            except ModelError as error:
                failures.append((model, error))
        waits = [error.retry_after for _, error in failures if error.retryable]
        raise ModelError(
            "; ".join(f"{name_of(model)}: {error}" for model, error in failures),
            retryable=bool(waits),
            # A retry may ask every model again, so it must wait as long as any of them asked.
            retry_after=max((wait for wait in waits if wait is not None), default=None),
            overflow=any(error.overflow for _, error in failures),
        ) from failures[-1][1]
