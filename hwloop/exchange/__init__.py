"""Importing recordings, generating waveforms, and exporting captures and models."""
