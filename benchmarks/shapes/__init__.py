"""Chat beside bulk work of other shapes than noon's, on the simulator."""
