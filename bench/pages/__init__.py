"""Each module makes one kind of page, and its chart, from a file of results."""
