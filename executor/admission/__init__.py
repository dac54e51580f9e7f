"""Decides whether a call may run: checks, terminal rules, grants, rates and approval."""
