from rfs_guardrail.research.baselines.judges import Judge, Ruling, numbers_in, yes_or_no

__all__ = ["Judge", "Ruling", "numbers_in", "yes_or_no"]
