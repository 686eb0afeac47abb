"""Scenes: reading, downloading, scaling and splitting."""
