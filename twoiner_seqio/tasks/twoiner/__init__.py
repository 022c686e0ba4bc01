"""2INER's SeqIO tasks."""
