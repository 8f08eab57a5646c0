"""The walk over a state: from nested Python objects to the engine's named entries, and back after a restore."""
