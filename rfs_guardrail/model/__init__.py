"""Loading and running a model: checkpoints, dtypes, devices, memory, and the shadow that leaves it untouched."""
