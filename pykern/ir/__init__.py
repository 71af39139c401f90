"""The typed, structured intermediate representation, and the passes over it."""
