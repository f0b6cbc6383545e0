"""The errors that need no traceback. `core/errors.py` has the whole error model."""


class RollyardError(Exception):
    """An error whose message names the cause and the remedy, and so needs no traceback."""


class UsageError(RollyardError, ValueError):
    """Bad input: a name, an option, a file or a store."""
