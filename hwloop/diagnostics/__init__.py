"""Finding out what a bench does: check, monitor and response."""
