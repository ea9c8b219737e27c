"""Batches: many unattended tasks, each in a fresh clone, on this machine or on a Ray cluster."""
