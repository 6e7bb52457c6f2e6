"""The search for a better prompt. It never sees the test set."""
