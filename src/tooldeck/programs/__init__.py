"""Python that calls tools in a sandbox. Nothing here knows of an Agent or a model."""
