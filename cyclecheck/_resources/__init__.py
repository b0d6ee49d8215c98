"""From Readings to the holders of threads, tasks, descriptors and child processes."""
