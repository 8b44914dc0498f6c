"""Goes once research/labelling imports the judges from research/baselines."""
