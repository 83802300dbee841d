"""Work on a cloud of any size, a block at a time, each with a halo of the points around it."""

from sdk.blocks.block import NEIGHBOUR, WANTED, Block, Blocks, Chunk
from sdk.blocks.plan import open_blocks

__all__ = ["NEIGHBOUR", "WANTED", "Block", "Blocks", "Chunk", "open_blocks"]
