"""Helps to label rows: their groups, which to label next, and which labels look wrong."""
