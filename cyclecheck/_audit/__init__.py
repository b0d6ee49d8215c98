"""`cyclecheck run`: each process counts its own cycles, and the command line adds them up."""
