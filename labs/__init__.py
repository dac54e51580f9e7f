"""Probes, the demo and the doctor. Internal."""
