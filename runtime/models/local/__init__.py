"""The embedded model: its weights, the engine that runs them in a child process, and guidance for a small model."""
