"""The capture file: writing it, reading it, and choosing from it."""
