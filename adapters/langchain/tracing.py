"""Shows each guarded call's outcome to tracing tools, as the metadata of a small run that holds no text."""

from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing
from typing import Any

from langchain_core.callbacks import CallbackManager
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import get_async_callback_manager_for_config, get_callback_manager_for_config

from rfs_guardrail.guarding.logs import summary_of
from rfs_guardrail.guarding.loop import AttemptLoop, LoopEvent, Piece, Value

from .messages import KEY

RUN_NAME = "rfs_guard"


class TracedLoop(AttemptLoop[Piece, Value]):
    """An attempt loop that ends by reporting a run to the callbacks of `config`, even if its answer is blocked."""

    def __init__(self, config: RunnableConfig, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._config = config

    def stream(self) -> Generator[Piece | LoopEvent, None, None]:
        try:
            yield from super().stream()
        finally:
            if summary := self._summary():
                manager = get_callback_manager_for_config(self._with(summary))
                manager.on_chain_start(None, {}, name=RUN_NAME).on_chain_end(summary)

    async def astream(self) -> AsyncGenerator[Piece | LoopEvent, None]:
        try:
            async with aclosing(super().astream()) as events:
                async for event in events:
                    yield event
        finally:
            if summary := self._summary():
                manager = get_async_callback_manager_for_config(self._with(summary))
                await (await manager.on_chain_start(None, {}, name=RUN_NAME)).on_chain_end(summary)

    def _summary(self) -> dict[str, Any] | None:
        return summary_of(self.result, self.outcome) if self.outcome else None

    def _with(self, summary: dict[str, Any]) -> RunnableConfig:
        return RunnableConfig(callbacks=self._config.get("callbacks"), metadata={KEY: summary})


def under(run_manager: Any) -> RunnableConfig | None:
    """Make the config of a run inside a chat model's. LangChain gives a stream no run manager."""
    if run_manager is None:
        return None
    handlers = list(run_manager.inheritable_handlers)
    return RunnableConfig(callbacks=CallbackManager(handlers, list(handlers), run_manager.run_id))
