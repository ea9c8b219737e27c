"""Judging a change test by test: what its check shows on the old files, on the new ones, and on mixtures."""
