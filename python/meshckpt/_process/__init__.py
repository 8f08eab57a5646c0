"""What concerns the whole process: its launcher, its signals, its GPUs and its exit."""
