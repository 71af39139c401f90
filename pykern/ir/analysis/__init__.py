"""What can be known about a kernel without running it. Nothing here changes the IR."""
