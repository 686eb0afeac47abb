"""One builder for each kind of table."""
