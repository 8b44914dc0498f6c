"""Sorts an exchange: its kind, the sources that its prompt holds, and which parts of the reply are claims."""
