"""What an analyst gets back: the types, their JSON form and their display."""
