"""Keeps each server's LangChain tools, so that they are made once for all runs."""

import weakref
from typing import TYPE_CHECKING

from tooldeck import loop
from tooldeck.toolbox.dispatcher import Dispatcher
from tooldeck.toolbox.supervision.server import Server

if TYPE_CHECKING:
    from tooldeck.toolbox.offer import Offer


class OfferCache:
    """Holds the latest Offer of each Server, for as long as that Server exists."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._offers: weakref.WeakKeyDictionary[Server, Offer] = weakref.WeakKeyDictionary()

    async def offer_of(self, server: Server) -> "Offer":
        """Return what the server offers now. A new Offer is made, in a thread, only if the server has changed."""
        offer = self._offers.get(server)
        return offer if offer and offer.describes(server) else await loop.in_thread(self._make, server)

    def _make(self, server: Server) -> "Offer":
        from tooldeck.toolbox.offer import Offer  # it needs LangChain

        with self._dispatcher.fleet().making_offers:
            offer = self._offers.get(server)
            if offer is None or not offer.describes(server):
                offer = self._offers[server] = Offer(self._dispatcher, server)
            return offer
