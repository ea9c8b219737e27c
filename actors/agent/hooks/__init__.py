"""Running hooks for an agent, and doing what they say."""
