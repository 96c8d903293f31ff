"""Typed settings, their validation, their files and their migrations."""
