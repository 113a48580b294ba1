"""Works out what a program gets of a result, and the note from which that can be read back."""

import json

from tooldeck.jsontypes import Json, JsonObject
from tooldeck.programs import values
from tooldeck.text import encodable
from tooldeck.threads.notes import Note


def value_and_note(sent: Json, content: str | list[str | JsonObject], kept_text: str) -> tuple[Json, Note]:
    """Return a result's value, and a note of its `value` and `texts` wherever `kept_text` does not tell them.

    `sent` is what `Call.whole_of` gave. If that is None, as after a middleware's edit, `content` is all there is.
    """
    value, texts = (values.of_result(*sent), values.texts_of(*sent)) if sent else values.of_content(content)
    # As text, since a checkpointer cannot store every number.
    as_text = None if value == values.of_text(kept_text) else encodable(json.dumps(value, ensure_ascii=False))
    return value, Note(value=as_text, texts=[] if texts == [kept_text] else texts)
