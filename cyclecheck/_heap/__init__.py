"""The layer that touches live objects. What leaves it is inert."""
