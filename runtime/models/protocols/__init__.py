"""The wire protocols of model servers: how each encodes a request, and what the events of its stream mean."""
