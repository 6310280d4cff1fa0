"""The speed of every feature, beside the peers."""
