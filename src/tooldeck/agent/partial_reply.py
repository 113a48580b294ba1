"""What has been streamed of the reply that has yet to be judged, and so is in no message."""

from collections.abc import Sequence

from langchain_core.messages import AIMessage, BaseMessage

from tooldeck.agent.result import Event
from tooldeck.threads.messages import is_task


class PartialReply:
    """The text and thoughts so far. It follows a run's Events."""

    def __init__(self) -> None:
        self.thoughts: list[str] = []
        self.text: list[str] = []
        self.settled: set[str | None] = set()  # the ids of the messages that there is no more to say of

    def take(self, event: Event) -> None:
        """Take in a token, a thought or a retraction."""
        if event.type == "retract":
            self.text = []
        else:
            (self.text if event.type == "token" else self.thoughts).append(event.text)

    def settle(self, reply: AIMessage) -> None:
        """Note that all of this reply has been said, and begin the next."""
        self.settled.add(reply.id)
        self.thoughts, self.text = [], []

    def start_in(self, messages: Sequence[BaseMessage]) -> int:
        """Return the position that its reply has, or will have. A reply is stored a moment before it is settled."""
        start = len(messages)
        for position in reversed(range(len(messages))):
            if messages[position].id in self.settled or is_task(messages[position]):
                break
            if isinstance(messages[position], AIMessage):
                start = position
        return start
