"""Rules that guess, from wording alone, what a conversation is about. `guess.py` is the only way in."""
