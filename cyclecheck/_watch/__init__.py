"""Watch a running program from a thread inside it."""
