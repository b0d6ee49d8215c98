"""What makes a check a decorator, a `with` block or a coroutine, and its options."""
