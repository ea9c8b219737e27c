"""What an agent may do: grants, taint, limits and approvals, and the gate that applies them."""
