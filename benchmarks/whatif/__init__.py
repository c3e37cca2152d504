"""How well pacer whatif predicts, and how fast."""
