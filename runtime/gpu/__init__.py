"""The GPU: its device, its way of building a tree, and the back ends that run graphs on its buffers."""
