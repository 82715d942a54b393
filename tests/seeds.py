"""How many seeds a property test takes. `INBOUNDS_THOROUGH=1` asks for the long run."""

import os

IS_THOROUGH = bool(os.environ.get("INBOUNDS_THOROUGH"))


def seeds(quick, thorough):
    return range(thorough if IS_THOROUGH else quick)


def sampled(cases, every):
    """Every so many of the cases, or all of them in the long run."""
    return list(cases)[:: 1 if IS_THOROUGH else every]
