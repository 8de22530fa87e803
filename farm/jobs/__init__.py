"""Job files: reading and checking them, and expanding them into trials."""

from farm.jobs.job import Job, load_job
from farm.jobs.trial import Trial

__all__ = ["Job", "Trial", "load_job"]
