"""The exception that bad input raises."""


class LogError(ValueError):
    """Input that cannot be used. The message names the cause and the mend."""


class NeedsMemory(LogError):
    """Input that cannot be read in parts, but can be read whole."""
