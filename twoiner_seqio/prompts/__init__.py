"""2INER's and MetaNER's prompt templates, and the parsers of their predictions."""
