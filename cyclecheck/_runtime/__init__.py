"""The interpreter: the reader and its twin, safe introspection, frames, version differences."""
