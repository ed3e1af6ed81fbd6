"""The exceptions and the warning that the library raises on purpose."""


class DiffGeoError(Exception):
    """The base class of the library's exceptions. A message names the cause and the remedy."""


class InputError(DiffGeoError, ValueError):
    """An argument or an input file cannot be used."""


class LimitError(DiffGeoError):
    """The work asked for would not fit in memory."""


class FormatError(DiffGeoError):
    """A saved folder is missing, damaged, or from a newer release."""


class ConvergenceError(DiffGeoError):
    """Training or an iterative solver did not reach a usable result."""

    model: object = None  # if training failed, the best model that it reached


class DiffGeoWarning(UserWarning):
    """The result stands, with a caveat that the user should read."""
