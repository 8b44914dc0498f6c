"""One implementation of each job on plain text: sentences, words, numbers, units, dates and equal answers."""
