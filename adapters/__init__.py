"""Ways into the library. Installed as `rfs_guardrail.adapters`."""
