"""Calling a model: one client, with a back end for each kind of model."""
