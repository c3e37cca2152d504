"""What the catalogue of models adds to a gateway's start."""
