"""List and describe the live threads, tasks, descriptors and child processes."""
