"""Model names, as hubs, folders and servers spell them."""

import re

_HUB_CACHE = re.compile(r"models--.+--([^/]+)/snapshots/[^/]+$")


def same_model(first: str, second: str) -> bool:
    """A hub name, its folder in the hub's cache, a folder of that name and a tag like smollm3:3b are one model.

    Ollama adds the tag "latest" to a name that has none.
    """
    return _short_name(first) == _short_name(second)


def _short_name(name: str) -> str:
    path = name.replace("\\", "/").rstrip("/").lower().removesuffix(":latest")
    cached = _HUB_CACHE.search(path)
    short = cached[1] if cached else path.rpartition("/")[2]
    return "".join(character for character in short if character not in "-_: ")
