"""MetaNER's SeqIO tasks."""
