"""Chat beside bulk work, on real llama.cpp and Ollama."""
