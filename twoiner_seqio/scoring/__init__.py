"""Entity metrics, their tables, and the HTML report."""
