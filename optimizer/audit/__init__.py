"""Stability and bias of a judge, measured outside the test set."""
