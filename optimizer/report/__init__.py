"""The report on a run, as HTML and Markdown."""
