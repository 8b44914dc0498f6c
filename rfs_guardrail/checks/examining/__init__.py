"""Has a language model, the examiner, answer short questions about each claim."""
