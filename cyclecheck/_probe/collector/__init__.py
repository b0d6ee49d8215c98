"""The hook into the collector, and what is new since a check began."""
