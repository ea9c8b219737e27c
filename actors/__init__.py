"""The product's rules: who may do what, and how agents live and end."""
