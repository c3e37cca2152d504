"""Chat beside bulk work, on real llama.cpp and Ollama. It needs a quiet machine.

Each engine runs SmolLM2-135M-Instruct as Q8_0, on one thread with four slots. The budget and
chat's rate keep their ratios to the median of nine unloaded calls. Bulk is sent all at once, with
enough calls to fill the time that chat leaves, and the 100 chat calls that count come after it has
begun. Under a fixed cap, the client sends bulk that many at a time, straight to the engine.

A trial stops once it cannot reach 95%. A smaller cap stops at a quarter of the best cap's time,
unless it is 3% ahead. --complete turns both rules off. Times are compared per token, as Ollama
cannot be told to ignore the end of an answer.
"""
