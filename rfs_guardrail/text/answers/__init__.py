"""Finding the final answer in a reply, and comparing two answers."""
