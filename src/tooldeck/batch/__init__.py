"""Runs a template over a file of rows, here or on workers, and records each row once."""
