"""The base classes of layers and networks."""

from widend.gluon._block import Block
from widend.gluon._hybrid_block import HybridBlock
from widend.gluon._symbol_block import SymbolBlock

__all__ = ["Block", "HybridBlock", "SymbolBlock"]
