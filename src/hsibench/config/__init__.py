"""Validated configs of runs, methods, scenes and suites."""
