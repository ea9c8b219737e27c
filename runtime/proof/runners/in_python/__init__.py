"""Code that runs in the check's own Python, from 3.7 on. It imports nothing of ivralo."""
