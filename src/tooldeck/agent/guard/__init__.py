"""Keeps a stranger's text from making the agent act. docs/safety.md has the rule; middleware/guard.py applies it."""
