"""Write a GPU kernel once, in Python."""
