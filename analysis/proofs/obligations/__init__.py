"""Paths, loops and barrier intervals, as questions about integers. Nothing here decides one."""
