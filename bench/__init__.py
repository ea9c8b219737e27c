"""Benchmarks, suites that use a real model, and fuzz targets. None is part of the default test run."""
