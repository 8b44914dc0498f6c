"""CLAWS's three classes: hallucinated, creative and typical solutions."""
