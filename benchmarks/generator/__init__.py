"""How exact `pacer bench` and `pacer compare` are themselves."""
