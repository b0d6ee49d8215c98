"""The probe: all that touches live objects. It gives out Readings and plain data."""
