"""Training receivers on captures, and loading them."""
