"""The choice of the target: ranking, the lock and the skipped objects."""
