"""Model files, to and from a graph."""
