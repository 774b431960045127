"""Write handlers for an mwpool server, and call them."""

from .codec import Ext

__all__ = ["Ext"]
