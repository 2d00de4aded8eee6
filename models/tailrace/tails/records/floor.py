"""Whether a quantity whose values are all 0 or more can be taken never to be negative."""

import re

from tailrace.tails.settings import FitSettings

# The names and units of quantities whose zero is only a convention.
_SIGNED = re.compile(
    r"temp|°|celsius|fahrenheit|anomal|(?<![a-z])"
    r"(t_?(min|max|avg|mean|2m|[nxg]|as\w*)|sst|deg(rees?)?_?[cf]|dew\w*|tide"
    r"|(sea|water)[ _-]?level)(?![a-z])",
    re.IGNORECASE,
)


def has_floor(settings: FitSettings, name: str | None) -> bool:
    """Whether levels stop at 0, given that no value is below it."""
    if settings.non_negative == "auto":
        return not (name and _SIGNED.search(name))
    return settings.non_negative
