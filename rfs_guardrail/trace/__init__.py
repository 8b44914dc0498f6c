"""Text only: prompts, think formats, steps and record files. Nothing here imports torch."""
