"""Where a trial's simulated time goes."""
