"""Carries a request to a model server over HTTP and its streamed reply back, whatever the protocol."""
