"""Other tools' files, as plain arrays."""
