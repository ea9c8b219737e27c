"""The process that runs an agent's commands and Python, and its confinement."""
