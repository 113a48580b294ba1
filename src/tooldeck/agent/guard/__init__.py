"""Keeps a stranger's text from making the agent act. docs/guard.md has the rule; middleware/guard.py applies it."""
