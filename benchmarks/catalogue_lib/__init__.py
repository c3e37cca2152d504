"""What the catalogue of models adds to start-up time and idle memory."""
