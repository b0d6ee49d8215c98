"""Pure functions from inert shapes to findings."""
