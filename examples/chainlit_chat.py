"""A Chainlit chat that shows flagged steps: `MODEL=... UPSTREAM=... chainlit run examples/chainlit_chat.py`.

Both variables are optional.
"""

import os

import chainlit as cl

from rfs_guardrail import Chunk, Guard, Result

g = Guard(os.environ.get("MODEL"), upstream=os.environ.get("UPSTREAM"))


@cl.on_message
async def reply(message: cl.Message) -> None:
    turns = [*cl.user_session.get("turns", []), {"role": "user", "content": message.content}]
    async with cl.Step("a draft that is not checked yet", language="text", default_open=True) as draft:
        async for event in g.astream(turns):
            if isinstance(event, Chunk):
                await draft.stream_token(event.text)
    assert isinstance(event, Result)
    await draft.remove()
    await cl.Message(event.verdict.to_markdown()).send()
    cl.user_session.set("turns", [*turns, {"role": "assistant", "content": event.answer}])
