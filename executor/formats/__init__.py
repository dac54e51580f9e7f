"""Reads a model's calls and writes its replies. Each wire format is one module."""
