"""Language models: messages, one file a provider, retries and the embedded engine."""
