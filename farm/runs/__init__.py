"""Running a job or a script: submitting, checking the fastest trials, and estimating."""
