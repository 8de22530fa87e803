"""Results on disk: plain Parquet, written atomically and read through SQL views."""
