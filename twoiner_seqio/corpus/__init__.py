"""Documents, entities and label sets; file readers; k-shot sampling."""
