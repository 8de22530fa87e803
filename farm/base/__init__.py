"""What every other folder needs: errors, YAML files, child processes and digests of source."""
