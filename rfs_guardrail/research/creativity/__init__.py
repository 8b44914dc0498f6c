"""Comparing CLAWS's strategies for its three classes: hallucinated, creative and typical."""
