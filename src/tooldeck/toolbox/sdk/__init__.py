"""Drives whichever major of the MCP SDK is installed.

`v1.py` and `v2.py` define the same names. Every difference between the majors is in them, and so is every use of the
SDK's and the adapters' private names.
"""

from typing import TYPE_CHECKING

from tooldeck.extras import has_extra

if TYPE_CHECKING or not has_extra("mcp2"):
    from tooldeck.toolbox.sdk import v1 as installed
else:
    from tooldeck.toolbox.sdk import v2 as installed

__all__ = ["installed"]
