"""`tooldeck compile`: a model writes a template's program from recorded runs, and it is checked on others."""
