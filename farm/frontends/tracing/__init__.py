"""What all front ends share while they trace a kernel."""
