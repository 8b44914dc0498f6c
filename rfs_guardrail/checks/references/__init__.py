"""Exact checks of what an answer refers to: passages, addresses, days, rows, columns, options and results."""
