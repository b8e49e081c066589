"""The error for one clip or text, from code that does not know which row it belongs to."""

from ttsstream.errors import DataError


class Unusable(DataError, ValueError):
    """Raised with a reason, a few words that are the same for all such faults, and a detail with the cause and cure."""

    def __str__(self) -> str:
        return str(self.args[-1])
