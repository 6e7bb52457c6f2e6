"""Blind labelling of new cases in the browser."""
