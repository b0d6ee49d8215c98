"""From a reference in a Reading to its name, and to the line that made it."""
