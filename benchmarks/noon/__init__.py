"""Chat, while another tenant's bulk job fills the engine."""
