"""What any sandbox shows of the machine, whether it holds a coder or a git filter."""
