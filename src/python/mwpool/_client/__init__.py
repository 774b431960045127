"""The two clients, and the engine that they share."""
