"""Works beside the official OpenAI and Anthropic SDKs, for applications that call through pacer."""

from .aio import AsyncJob, AsyncPacer
from .calls import ContextItem, StatusEvent, context, on_status
from .client import Pacer
from .http import PacerError
from .jobs import Job, JobResult, JobState
from .runs import Run, Span

__all__ = [
    "AsyncJob",
    "AsyncPacer",
    "ContextItem",
    "Job",
    "JobResult",
    "JobState",
    "Pacer",
    "PacerError",
    "Run",
    "Span",
    "StatusEvent",
    "context",
    "on_status",
]
