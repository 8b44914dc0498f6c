"""Loading a model, and reading its attention and hidden states into Evidence."""
