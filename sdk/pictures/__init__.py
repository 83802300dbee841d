"""Pictures of clouds: a PNG, or a page that can be turned. They need the `plot` extra."""

from sdk.pictures.drawing import ViewResult, view

__all__ = ["ViewResult", "view"]
