"""The method contract, its shortcuts, and the registry of submissions."""
