"""Laying what was received over any samples that were sent."""
