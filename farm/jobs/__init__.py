"""Job files: reading and checking them, and expanding them into trials."""

from farm.devices.trial import Trial
from farm.jobs.job import Job, load_job

__all__ = ["Job", "Trial", "load_job"]
