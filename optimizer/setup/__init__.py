"""A new judge from a file of labelled cases and the user's prompt."""
