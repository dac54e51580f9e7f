"""Turns an admitted call into a job, and the profile that confines it."""
