"""What runs have done, as a page or a film."""
