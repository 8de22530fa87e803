"""The vendor's profiler files: op_summary, kernel_details.csv and OpBasicInfo.csv."""
