"""What drafts the edits: a model, the clause library, or any program."""
