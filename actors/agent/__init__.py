"""An agent: its state, its lifecycle, and the loop of model steps and calls."""
