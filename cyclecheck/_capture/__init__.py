"""From live objects to inert data. It knows nothing of the hook."""
