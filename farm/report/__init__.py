"""Results as text: tables, the summary of a run, and the progress bar."""
