"""What a trace costs on its way to PostgreSQL."""
