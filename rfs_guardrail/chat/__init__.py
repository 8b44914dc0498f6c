"""A prompt and its completion as text: think formats, steps, tool calls and tokens."""
