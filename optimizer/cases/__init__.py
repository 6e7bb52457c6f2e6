"""Reading case files, keeping related cases together, and splitting them."""
