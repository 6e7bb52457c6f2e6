"""From a case to a verdict, and from verdicts to a score. All that production imports."""
