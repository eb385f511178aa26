"""How different a method's training tasks are from each other."""
