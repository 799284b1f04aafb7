"""Plain data: what readers hand to the engine, and what the engine hands back."""
