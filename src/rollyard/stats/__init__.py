"""Means with their intervals, and a run's report."""
