"""Offline work: labelling, fitting, evaluation and the baselines. Serving never imports it."""
