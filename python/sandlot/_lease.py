"""Renews a job's lease from a thread of its own, which a busy or blocked event loop cannot hold up."""

from __future__ import annotations

import logging
import os
import threading
import time

from ._call import Call
from ._drivers import Blocking, finish
from ._records.jobs import JobInfo
from ._session import Session
from .errors import PlatformError, SandlotError

DEFAULT_LEASE_SECONDS = 60
_RENEWALS_PER_LEASE = 3
_MIN_PERIOD = 0.01
_MIN_TIMEOUT = 1.0  # however short the lease
_RETRY_PERIOD = 0.25


def renewal(name: str, timeout: float | None = None) -> Call:
    return Call("POST /v1/jobs/{name}/renew", name, timeout=timeout)


class Lease:
    def __init__(self, session: Session, job: JobInfo) -> None:
        self.error: SandlotError | None = None
        self._session = Session(session.endpoint, Blocking(), retry_for=0)
        self._session.owners = {job.name: job.owner} if job.owner else {}
        self._patience = session.retry_for + (job.park_seconds or 0)
        self._stopped = threading.Event()
        self._owner = os.getpid()
        threading.Thread(target=self._keep, args=(job,), name=f"sandlot lease {job.name}", daemon=True).start()

    def stop(self) -> None:
        if os.getpid() == self._owner:  # a forked child has no such thread
            self._stopped.set()

    def _keep(self, job: JobInfo) -> None:
        renewed = tried = time.monotonic()
        while True:
            lease = job.lease_seconds or DEFAULT_LEASE_SECONDS
            period = max(lease / _RENEWALS_PER_LEASE, _MIN_PERIOD)
            pause = period if renewed >= tried else min(period, _RETRY_PERIOD)
            if self._stopped.wait(tried + pause - time.monotonic()):
                return
            tried = time.monotonic()
            try:
                # Bounded, so that a connection that hangs does not use up the lease.
                job = finish(self._session.record(renewal(job.name, max(period, _MIN_TIMEOUT)), JobInfo))
                renewed = time.monotonic()
            except SandlotError as failure:
                if not failure.retryable:
                    return self._lose(job, failure)
                # A node that was down meanwhile may still hold the job, so it gets the usual time to say so.
                if time.monotonic() - renewed > lease + self._patience:
                    return self._lose(job, PlatformError("unavailable", f"not renewed in time: {failure.detail}"))

    def _lose(self, job: JobInfo, error: SandlotError) -> None:
        if not self._stopped.is_set():
            self.error = error
            logging.getLogger("sandlot").warning("lost the lease of job %s: %s", job.name, error)
