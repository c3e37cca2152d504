"""Chat, while another tenant's bulk job fills the engine. The engines are simulated.

Chat replays seconds 600 to 660 of Azure's conversation trace. After 10 s, 800 bulk calls come at
once, with the input lengths of Azure's code trace and 256 output tokens each. pacer is told only
the engine's kind, chat's targets and bulk's class. cases.py has what each case changes.

The best fixed cap is the quickest for bulk of those that keep 99% of chat in budget, or else the
best for chat. A hosted API's spare tokens are a full bucket and its refill, from bulk's start to
chat's end, less what chat used. Goodput is counted in spans of 30 s, by when calls were due. A run
in which a bulk call fails meets no target. pacer bench never retries, so a direct bulk job gives
up at a rate limit.
"""
