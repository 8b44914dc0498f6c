from rfs_guardrail.scoring.profile import find_profile  # noqa: F401
