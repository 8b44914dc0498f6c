"""From signals to a risk, and from a risk to a verdict."""
