"""Keeps servers running: a Fleet of Servers, each with one Session at a time."""
