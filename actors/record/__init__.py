"""What happened: stored events, and the records, reports and summaries that are folded from them."""
