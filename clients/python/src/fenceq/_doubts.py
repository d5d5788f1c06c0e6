"""Reasons to renew a lease before it is due."""

import threading
import time

from ._attempt import Attempt

_KEEP = 60  # seconds: longer than a claim can take, whose answer a notice may overtake


class Doubts:
    """A notice that a job was revoked is only a hint. The verdict on the renewal decides."""

    def __init__(self) -> None:
        self.news = threading.Event()
        self._lock = threading.Lock()
        self._notices: dict[str, float] = {}  # when each job was last named
        self._deaf_until = 0.0  # any notice before this was missed

    def note_notice(self, job_id: str) -> None:
        with self._lock:
            self._notices[job_id] = time.monotonic()
        self.news.set()

    def note_listening(self) -> None:
        self._deaf_until = time.monotonic()
        self.news.set()

    def forget_old(self) -> None:
        with self._lock:
            oldest = time.monotonic() - _KEEP
            self._notices = {job_id: heard for job_id, heard in self._notices.items() if heard > oldest}

    def concern(self, attempt: Attempt) -> bool:
        """Say whether the attempt runs on a lease that has not been confirmed since a doubt arose."""
        named = self._notices.get(str(attempt.claim.id), 0) if self._notices else 0
        if attempt.renewed_at >= max(named, self._deaf_until):
            return False
        return not (attempt.ended or attempt.lost or attempt.interruption)
