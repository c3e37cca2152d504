"""Chat beside bulk work of other shapes than noon's, on the simulator.

Chat or bulk starts 4 s ahead of the other. Work thrown away is the simulator's count of tokens
less those of the answers.
"""
