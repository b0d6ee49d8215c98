"""From Readings to holders, growth and hints."""
