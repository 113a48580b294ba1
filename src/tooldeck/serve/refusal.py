"""A request that is not carried out, as its client is told."""

import json

from starlette.responses import Response

from tooldeck.codes import meaning_of


class Refusal(Exception):
    """Ends a request with this status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(str(message))
        self.status, self.meaning = status, meaning_of(message)

    def body(self, path: str) -> dict[str, object]:
        """OpenAI's clients expect an object where the rest of the API has text."""
        if not path.startswith("/v1/"):
            return {"error": str(self), **(self.meaning or {})}
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        return {"error": {"message": str(self), "type": kind, "param": None, "code": None}}

    def response(self, path: str) -> Response:
        """Return the response, in the shape that the clients of this path expect."""
        headers = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}}.get(self.status, {})
        if self.status >= 500:  # OpenAI's clients would try again, and repeat the tool calls already made
            headers["x-should-retry"] = "false"
        return Response(json.dumps(self.body(path)), self.status, headers, "application/json")
