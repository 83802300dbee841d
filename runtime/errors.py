"""The errors that Plumbscan raises. Each message names the file or value, and the cause."""


class PlumbscanError(Exception):
    """Base of every error that Plumbscan raises."""


class InputError(PlumbscanError):
    """A file, array or option cannot be used."""


class OutputError(PlumbscanError):
    """A result cannot be written."""


class EngineError(PlumbscanError):
    """An engine cannot be found, loaded or run."""
