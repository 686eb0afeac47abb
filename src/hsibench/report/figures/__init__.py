"""One builder for each kind of figure."""
