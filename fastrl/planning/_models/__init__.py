"""Models: how they are read, built, changed and saved."""
