"""How a first-token target is kept through a partial outage. Both models are simulated.

Streamed calls arrive at random, and the client times each from when it was due, so its own delays
count against pacer. A call is within budget if its first token came in time and its stream ended
whole. Extra requests come from x-pacer-attempts, and a run is void if the models received more
requests than those headers admit.
"""
