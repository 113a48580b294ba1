"""Applies one caller's fixed arguments to what the servers offer, which all callers share."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tooldeck import loop
from tooldeck.config.arguments import FixedArgument
from tooldeck.config.servers import Config
from tooldeck.errors import ConfigError
from tooldeck.toolbox.fixed import mistakes_in

if TYPE_CHECKING:
    from tooldeck.toolbox.offer import Offer


class Fixing:
    """One View's fixed arguments, and what was wrong with them when they were last applied."""

    def __init__(self, config: Config, arguments: Sequence[FixedArgument]) -> None:
        self._config, self.arguments = config, arguments
        self._mistake: str | None = None
        self._doubted: set[str] = set()
        self._verified: set[str] = set()

    async def applied_to(self, offers: "list[Offer]") -> "list[Offer]":
        """Return the offers as the caller has them."""
        self._doubted = {offer.entry.name for offer in offers if offer.mistake}
        if not self.arguments:
            return offers
        own, self._mistake = await loop.in_thread(self._apply, offers)
        if self._mistake:
            self._doubted = {offer.entry.name for offer in offers if offer.catalogue}
        return own

    def take_doubted(self) -> list[str]:
        """Return the servers whose lists of tools, if stale, could explain a mistake. Each is returned only once."""
        doubted = self._doubted - self._verified
        self._verified |= doubted
        return sorted(doubted)

    def check(self) -> None:
        """Raise ConfigError if the caller's arguments have a mistake."""
        if self._mistake:
            raise ConfigError(self._mistake)

    def _apply(self, offers: "list[Offer]") -> "tuple[list[Offer], str | None]":
        listed = [(offer.entry, offer.catalogue.tools) for offer in offers if offer.catalogue and not offer.mistake]
        tools = {entry.name: definitions for entry, definitions in listed}
        unlisted = [entry.name for entry in self._config.servers if entry.name not in tools]
        arguments = [*(fixed for entry, _ in listed for fixed in entry.arguments), *self.arguments]
        mistake = next(mistakes_in(arguments, tools, unlisted), None)
        return [offer.with_fixed(self.arguments) for offer in offers], mistake
