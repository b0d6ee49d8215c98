"""The public checks, which join what the heap layer sees to its explanation."""
