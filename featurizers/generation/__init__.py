"""Reply generation with a local language model or at a chat endpoint."""
