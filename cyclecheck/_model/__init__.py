"""Plain data: what the heap layer records, and what a report is made of."""
