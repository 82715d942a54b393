"""Kernel files as models. docs/kernel-files.md describes the format."""
