"""One implementation of each job on plain text: sentences, words, numbers, units, dates and equal answers.

It does without dateparser and pint, which take a second or more to start and read plain words such as "to" and "in"
as dates and units. It does without pysbd, whose time grows with the square of the text.
"""
