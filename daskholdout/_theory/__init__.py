"""The machines, bounds and geometry of the lectures, and planning. None of it needs a study."""
