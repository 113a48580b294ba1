"""Text and JSON in which nothing is invisible, for what a person approves."""

import json


def exact_json(data: object, indent: int | None = None) -> str:
    """Return the data as JSON, whole, with every invisible character spelled out."""
    return spelled_out(json.dumps(data, ensure_ascii=False, indent=indent))


def spelled_out(text: str) -> str:
    """Return the text with each invisible character as its JSON escape. Line breaks and tabs stay."""
    return "".join(char if char.isprintable() or char in "\n\t" else json.dumps(char)[1:-1] for char in text)
