"""Worker processes and their run loop."""
