"""The cache of fitted tails. Losing it, or the store, costs only time."""

import hashlib
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from tailrace.tails.settings import ESTIMATOR_VERSION, FitSettings
from tailrace_service.errors import UnavailableError
from tailrace_service.state.store import Store, Transaction, get

if TYPE_CHECKING:
    from tailrace.tails.fit.result import Fit

# A process that dies while fitting holds the others up for this long at most.
_CLAIM_SECONDS = 30
_POLL_SECONDS = 0.01

log = logging.getLogger(__name__)


def fit_key(data_hash: str, settings: FitSettings) -> str:
    digest = hashlib.sha256(settings.model_dump_json().encode()).hexdigest()
    return f"fit:{ESTIMATOR_VERSION}:{data_hash}:{digest[:32]}"


def cached_fit(
    store: Store, key: str, seconds: float, fit: Callable[[], "Fit"]
) -> tuple["Fit", bool]:
    """The fit, and whether it came from the cache. Of concurrent callers anywhere, one fits."""
    from tailrace.tails.fit.result import Fit

    claim = f"{key}:claim"
    claiming = Transaction(expect={key: None, claim: None}, put_for={claim: (b"1", _CLAIM_SECONDS)})
    try:
        while (stored := get(store, key)) is None and store.commit(claiming) is None:
            time.sleep(_POLL_SECONDS)
    except UnavailableError as error:
        log.warning("fitting without the cache", extra={"error": str(error)})
        return fit(), False
    if stored is not None:
        return Fit.from_bytes(stored), True
    finish = Transaction(put={claim: None})
    try:
        fitted = fit()
        finish.put_for[key] = fitted.to_bytes(), seconds
        return fitted, False
    finally:
        with suppress(UnavailableError):
            store.commit(finish)
