"""Readings of the process, the native heap and devices."""
