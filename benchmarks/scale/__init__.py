"""What ten times the work costs in CPU time and memory."""
