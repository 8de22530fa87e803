"""Choosing between stored trials: comparisons, and the best ones exported."""
