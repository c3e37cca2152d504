"""What the end-to-end tests are made of: the real gateway between a scripted upstream and a plain
client, all on loopback. conftest.py offers them as fixtures."""
