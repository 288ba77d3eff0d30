"""Sequences of numbers and categories, from a table with a row for each step."""
