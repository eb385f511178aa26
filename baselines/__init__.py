"""The methods that DRESS is compared with, one file each."""
